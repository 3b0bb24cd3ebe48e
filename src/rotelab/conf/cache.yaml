defaults:
  - UpkeepSchema@_here_
  - common
  - _self_
  - experiment: null

command: cache
