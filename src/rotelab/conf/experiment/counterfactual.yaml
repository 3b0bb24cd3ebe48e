# @package _global_
# How much better is a row's score in models that were trained on it?
#   rotelab study experiment=counterfactual
defaults:
  - override /model: toy-xs

study: counterfactual
trainer:
  checkpoint_every: 600
