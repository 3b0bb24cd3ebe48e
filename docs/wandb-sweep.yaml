# wandb sweep docs/wandb-sweep.yaml, and then wandb agent with the id that it prints.
name: rotelab-size-and-rate
# Under an agent, W&B ignores tracker.project and tracker.entity, so set them here.
project: rotelab
program: rotelab
method: grid
metric:
  name: instantaneous/effect
  goal: maximize
parameters:
  model:
    values: [toy-xs, toy-s, toy-m]
  trainer.lr:
    values: [0.0003, 0.001, 0.003]
  seed:
    values: [0, 1, 2]
command:
  - ${env}
  - ${program}
  - profile
  - tracker=online
  - ${args_no_hyphens}
