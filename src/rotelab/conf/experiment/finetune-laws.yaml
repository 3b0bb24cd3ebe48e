# @package _global_
# In a pretrained model, does extraction of planted passages follow a line in log duplicates and in log context?
# The control is the same model before fine-tuning. 32 passages a level give each share to within 17 points.
#   rotelab extract experiment=finetune-laws
defaults:
  - override /model: finetune

model:
  path: EleutherAI/pythia-14m
control: ${model.path}
suffix: 8
corpus:
  planted: 32
  copies: [1, 2, 4, 8, 16, 32, 64]
trainer:
  steps: 400
  checkpoint_every: 100
