# @package _global_
# How much do beam search, and accepting any continuation in the corpus, add to greedy decoding?
#   rotelab extract experiment=carlini-decoding
defaults:
  - override /sampler: duplicates

variants: [beam, anywhere, near, sampling]
control: none
suffix: 8
contexts: [24]
decoding:
  distance: 0.125
sampler:
  rows: 100
  lengths: [32]
