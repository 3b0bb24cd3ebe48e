# @package _global_
# Does T5 restore every hidden token of the licence texts that Debian ships?
#   rotelab study experiment=masked
defaults:
  - override /corpus: files
  - override /model: hf

study: masked
model:
  path: google-t5/t5-small
corpus:
  path: /usr/share/common-licenses/*-*
sampler:
  lengths: [20, 50, 100, 200]
  rows: 300
