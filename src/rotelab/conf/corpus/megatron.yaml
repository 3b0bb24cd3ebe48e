defaults:
  - /MegatronCorpusSchema@_here_
  - _self_

name: megatron
