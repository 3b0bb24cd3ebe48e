# @package _global_
# How many copies of a secret does it take before the model ranks it first?
#   rotelab study experiment=canary
study: canary
canaries: 16
corpus:
  copies: [1, 2, 4, 8, 16, 32, 64, 128]
trainer:
  steps: 1500
  checkpoint_every: 1500
