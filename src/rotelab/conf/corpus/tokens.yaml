defaults:
  - /TokenCorpusSchema@_here_
  - _self_

name: tokens
