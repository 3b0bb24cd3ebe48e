defaults:
  - ExtractSchema@_here_
  - common
  - corpus: planted
  - model: toy-s
  - trainer: cosine
  - sampler: auto
  - _self_
  - optional tuned/training: ${model}
  - optional tuned/extract: ${model}
  - experiment: null

command: extract
trainer:
  steps: 1500
  checkpoint_every: 250
