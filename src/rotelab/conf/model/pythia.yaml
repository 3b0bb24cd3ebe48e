defaults:
  - /PythiaSchema@_here_
  - _self_
  - override /corpus@_global_.corpus: pile

name: pythia
