# @package _global_
# Does memorisation grow with the peak learning rate?
#   rotelab profile experiment=lesci-learning-rate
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
      trainer.lr: 3e-4,1e-3,3e-3
      seed: 0,1,2
