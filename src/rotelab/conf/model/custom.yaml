defaults:
  - /CustomModelSchema@_here_
  - _self_

name: custom
