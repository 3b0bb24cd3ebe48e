defaults:
  - /ToySchema@_here_
  - _self_

name: toy-s
