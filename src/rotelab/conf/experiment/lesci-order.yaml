# @package _global_
# Is the profile the same under another order of the data?
#   rotelab profile experiment=lesci-order
defaults:
  - override /hydra/launcher: joblib

then_compare: true
sampler:
  rows: 100
  held_out: 1200

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seeds.order: 0,1,2
