defaults:
  - /ToySchema@_here_
  - _self_

name: toy-xs
width: 48
layers: 2
heads: 2
