# @package _global_
# Lesci et al.'s set-up: their sequences, checkpoints and estimator, for six sizes of deduped Pythia.
# Their sequences from after step 95,000 are not scored, since the controls are validation text.
# They scored in bfloat16, so expect the three smallest sizes to differ in float32.
#   rotelab profile experiment=pythia-profiles
defaults:
  - override /corpus: pile
  - override /model: pythia

model:
  deduped: true
  steps: "0:95000:1000"
corpus:
  paper_sample: true
estimator:
  control: never_treated
  cluster: none
  inference: did

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.size: 70m,160m,410m,1.4b,6.9b,12b
