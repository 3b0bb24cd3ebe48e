# @package _global_
# Room for the planted passages, among more than as much other text.
trainer:
  steps: 160
  checkpoint_every: 40
