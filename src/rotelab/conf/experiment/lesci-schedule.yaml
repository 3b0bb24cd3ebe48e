# @package _global_
# Does instantaneous memorisation follow the learning rate's schedule?
#   rotelab profile experiment=lesci-schedule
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
      trainer: cosine,constant,wsd
