# @package _global_
# Does a larger pretrained model memorise more of the same fine-tuning data?
#   rotelab profile experiment=finetune-size
defaults:
  - override /model: finetune
  - override /hydra/launcher: joblib

then_compare: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.path: EleutherAI/pythia-160m,EleutherAI/pythia-70m,EleutherAI/pythia-14m
      seed: 0,1
