# @package _global_
# Do larger Pythia models give back more of the licence texts that Debian ships?
#   rotelab extract experiment=licences
defaults:
  - override /corpus: files
  - override /model: pythia

model:
  size: 160m
others: [EleutherAI/pythia-14m, EleutherAI/pythia-70m]
control: openai-community/gpt2
corpus:
  path: /usr/share/common-licenses/*-*
sampler:
  lengths: [100]
  rows: 1500
