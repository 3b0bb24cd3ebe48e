# @package _global_
# How do causal memorisation and extractability relate, and which extractable passages are merely predictable?
#   rotelab study experiment=relation
defaults:
  - override /corpus: planted

study: relation
trainer:
  steps: 1500
  checkpoint_every: 250
sampler:
  rows: 64
