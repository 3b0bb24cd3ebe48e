defaults:
  - /ToySchema@_here_
  - _self_

name: toy-l
width: 256
layers: 4
heads: 4
