defaults:
  - TrainSchema@_here_
  - common
  - corpus: stdlib
  - model: toy-s
  - trainer: cosine
  - _self_
  - optional tuned/training: ${model}
  - experiment: null

command: train
