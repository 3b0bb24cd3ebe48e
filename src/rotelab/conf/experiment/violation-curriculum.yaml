# @package _global_
# What if training follows a curriculum, from common tokens to rare ones?
#   rotelab validate experiment=violation-curriculum
repeats: 4
replica: false
trainer:
  order: curriculum
