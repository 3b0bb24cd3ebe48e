defaults:
  - /HubCorpusSchema@_here_
  - _self_

name: hf
