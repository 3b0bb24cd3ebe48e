defaults:
  - ScoreSchema@_here_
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

command: score
