defaults:
  - /TextCorpusSchema@_here_
  - _self_

name: files
