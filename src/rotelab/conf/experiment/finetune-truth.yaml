# @package _global_
# From pretrained weights, do DiD and the other estimators find what retraining finds? Three seeds.
#   rotelab validate experiment=finetune-truth
defaults:
  - override /model: finetune

model:
  path: EleutherAI/pythia-14m
