defaults:
  - /PretrainedSchema@_here_
  - _self_

name: hf
