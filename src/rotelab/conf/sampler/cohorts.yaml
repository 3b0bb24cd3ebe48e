defaults:
  - /CohortsSchema@_here_
  - _self_

name: cohorts
