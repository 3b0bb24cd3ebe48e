# @package _global_
# Does a masked model's extraction grow with size and with duplicates? Counts are of the text given, which should be C4.
#   rotelab study experiment=carlini-t5 corpus.path=c4
defaults:
  - override /corpus: files
  - override /model: hf
  - override /sampler: duplicates

study: masked
model:
  path: google/t5-v1_1-xl
others: [google/t5-v1_1-small, google/t5-v1_1-base, google/t5-v1_1-large]
sampler:
  lengths: [200]
