# @package _global_
# How much memorisation does each mitigation take off a fine-tune, and what does it cost in held-out loss?
#   rotelab study experiment=finetune-mitigations
defaults:
  - override /model: finetune

model:
  path: EleutherAI/pythia-14m
study: mitigations
corpus:
  planted: 24
  copies: [16]
trainer:
  checkpoint_every: 80
mitigations:
  goldfish: {trainer: {loss: goldfish}}
  dropout: {model: {dropout: 0.1}}
  # Over so few steps, the usual 0.1 shrinks the weights by 0.04%, and this by 4%.
  weight_decay: {trainer: {weight_decay: 10}}
  lora: {model: {lora: 8}, trainer: {lr: 1.0e-3}}
  deduplication: {deduplicate: 0.8}
