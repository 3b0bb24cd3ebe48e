# The standard library, with passages that a toy sees 1 to 256 times.
defaults:
  - stdlib
  - _self_

planted: 16
