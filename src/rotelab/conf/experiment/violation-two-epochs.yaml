# @package _global_
# What if two epochs are shuffled together, as deduped Pythia's were, so each row has an unknown copy?
#   rotelab validate experiment=violation-two-epochs
repeats: 4
replica: false
trainer:
  twice: true
