# @package _global_
# What if whole documents are held out, as a validation set usually is?
#   rotelab validate experiment=violation-documents
repeats: 4
replica: false
trainer:
  hold_out: documents
