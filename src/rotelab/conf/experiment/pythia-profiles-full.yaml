# @package _global_
# Lesci et al.'s set-up over all 143,000 steps, for their figures that go past the first pass over the Pile.
#   rotelab profile experiment=pythia-profiles-full
defaults:
  - pythia-profiles
  - _self_

model:
  steps: "0:143000:1000"
