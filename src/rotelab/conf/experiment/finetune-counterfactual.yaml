# @package _global_
# How much better is a sequence's score in the fine-tunes that were trained on it?
#   rotelab study experiment=finetune-counterfactual
defaults:
  - override /model: finetune

model:
  path: EleutherAI/pythia-14m
study: counterfactual
trainer:
  checkpoint_every: 80
