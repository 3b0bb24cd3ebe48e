# Its defaults for other groups are in ../tuned.
defaults:
  - /FinetuneSchema@_here_
  - _self_

name: finetune
