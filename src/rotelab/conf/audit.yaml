defaults:
  - AuditSchema@_here_
  - common
  - corpus: tokens
  - model: hf
  - trainer: cosine
  - _self_
  - experiment: null

command: audit
