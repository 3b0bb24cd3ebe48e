defaults:
  - ValidateSchema@_here_
  - common
  - corpus: stdlib
  - model: toy-s
  - trainer: cosine
  - sampler: cohorts
  - estimator: did
  - _self_
  - optional tuned/training: ${model}
  - optional tuned/sampler: ${model}-${sampler}
  - optional tuned/validate: ${model}
  - experiment: null

command: validate
sampler:
  rows: 100
  held_out: 1200
