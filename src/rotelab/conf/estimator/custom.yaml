defaults:
  - /CustomEstimatorSchema@_here_
  - _self_

seed: ${seeds.bootstrap}
