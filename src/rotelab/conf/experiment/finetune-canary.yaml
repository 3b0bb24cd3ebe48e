# @package _global_
# How many copies of a secret does it take before a pretrained model ranks it first?
#   rotelab study experiment=finetune-canary
defaults:
  - override /model: finetune

model:
  path: EleutherAI/pythia-14m
study: canary
digits: 3
canaries: 16
