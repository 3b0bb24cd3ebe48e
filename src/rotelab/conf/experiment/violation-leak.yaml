# @package _global_
# What if half the held-out rows are copies of trained rows?
#   rotelab validate experiment=violation-leak
repeats: 4
replica: false
trainer:
  leak: 0.5
