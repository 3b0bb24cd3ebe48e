# @package _global_
# A quarter of each cohort, which is the most that a twin may swap.
sampler:
  rows: 80
  held_out: 320
