# @package _global_
# A pretrained model costs more than a toy for each step, and needs fewer and gentler ones.
trainer:
  steps: 80
  checkpoint_every: 20
  lr: 1.0e-4
  held_out: 500
corpus:
  copies: [1, 2, 4, 8, 16, 32]
