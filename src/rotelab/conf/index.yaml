defaults:
  - IndexSchema@_here_
  - common
  - corpus: stdlib
  - _self_
  - experiment: null

command: index
