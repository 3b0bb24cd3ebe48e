# @package _global_
# The second stage of OLMo 2 1B, in its third order. Step 0 is the first stage's last checkpoint.
# The config is configs/official-0425/OLMo2-1B-stage2-seed42.yaml in github.com/allenai/OLMo: download it first.
#   rotelab profile experiment=olmo2-stage2 corpus.config=OLMo2-1B-stage2-seed42.yaml
defaults:
  - override /corpus: olmo
  - override /model: hf

model:
  path: allenai/OLMo-2-0425-1B
  stage: stage2-ingredient3
sampler:
  rows: 100
  held_out: 500
