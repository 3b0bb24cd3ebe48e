# One job a GPU. Add hydra.launcher.partition=NAME, and keep cache= on a disk that all nodes share.
defaults:
  - submitit_slurm

gpus_per_node: 1
cpus_per_task: 4
# Weights are held once, as stored, so this is enough for Pythia 12B even with no GPU. `rotelab plan` gives a model's own.
mem_gb: 32
timeout_min: 240
array_parallelism: 64
# A job that is pre-empted or runs out of time is queued again, and goes on from the cache.
max_num_timeout: 20
additional_parameters:
  requeue: true
