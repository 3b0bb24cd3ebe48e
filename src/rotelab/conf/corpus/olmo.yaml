defaults:
  - /OlmoCorpusSchema@_here_
  - _self_

name: olmo
