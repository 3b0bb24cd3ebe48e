defaults:
  - InfluenceSchema@_here_
  - common
  - corpus: stdlib
  - model: toy-s
  - trainer: cosine
  - sampler: cohorts
  - estimator: did
  - _self_
  - optional tuned/training: ${model}
  - optional tuned/sampler: ${model}-${sampler}
  - experiment: null

command: influence
sampler:
  rows: 100
  held_out: 1200
