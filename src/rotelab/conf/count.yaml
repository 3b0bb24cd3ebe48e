defaults:
  - CountSchema@_here_
  - common
  - corpus: stdlib
  - _self_
  - experiment: null

command: count
