defaults:
  - CommandSchema@_here_
  - common
  - _self_
  - experiment: null

command: workspace
