# @package _global_
# Pythia's own convention (Biderman et al., 2023): do a row's first 32 tokens give its next 32?
#   rotelab extract experiment=pythia-32 model.size=160m
defaults:
  - override /corpus: pile
  - override /model: pythia
  - override /sampler: uniform

suffix: 32
contexts: [32]
sampler:
  lengths: [64]
  from_start: true
