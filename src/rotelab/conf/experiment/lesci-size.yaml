# @package _global_
# Does memorisation grow with size, and do smaller models predict the largest one's profile?
#   rotelab profile experiment=lesci-size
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
      model: toy-l,toy-m,toy-s,toy-xs
      seed: 0,1,2
