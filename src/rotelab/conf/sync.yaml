defaults:
  - SyncSchema@_here_
  - common
  - _self_
  - experiment: null

command: sync
