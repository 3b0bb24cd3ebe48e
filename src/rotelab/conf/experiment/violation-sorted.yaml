# @package _global_
# What if rows are trained on in the corpus's own order?
#   rotelab validate experiment=violation-sorted
repeats: 4
replica: false
trainer:
  order: sorted
