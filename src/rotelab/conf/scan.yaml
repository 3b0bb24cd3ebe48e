defaults:
  - ScanSchema@_here_
  - common
  - corpus: files
  - model: hf
  - trainer: cosine
  - _self_
  - experiment: null

command: scan
