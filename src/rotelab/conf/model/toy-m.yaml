defaults:
  - /ToySchema@_here_
  - _self_

name: toy-m
width: 160
layers: 3
heads: 5
