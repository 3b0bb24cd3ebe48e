defaults:
  - CompareSchema@_here_
  - common
  - _self_
  - experiment: null

command: compare
