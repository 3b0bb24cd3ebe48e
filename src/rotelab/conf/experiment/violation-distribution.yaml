# @package _global_
# What if the held-out rows come from another distribution, here one richer in rare tokens?
#   rotelab validate experiment=violation-distribution
repeats: 4
replica: false
trainer:
  hold_out: rare
