defaults:
  - EstimateSchema@_here_
  - common
  - estimator: did
  - _self_
  - experiment: null

command: estimate
