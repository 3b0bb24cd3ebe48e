defaults:
  - /PileCorpusSchema@_here_
  - _self_

name: pile
