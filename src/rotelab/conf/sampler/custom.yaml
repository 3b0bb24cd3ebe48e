defaults:
  - /CustomSamplerSchema@_here_
  - _self_

name: custom
