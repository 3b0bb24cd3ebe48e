defaults:
  - StudySchema@_here_
  - common
  - corpus: stdlib
  - model: toy-s
  - trainer: cosine
  - sampler: auto
  - _self_
  - optional tuned/training: ${model}
  - experiment: null

command: study
