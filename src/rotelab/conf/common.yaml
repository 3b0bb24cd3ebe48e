# What every command shares. The keys and their meanings are in src/rotelab/settings/.
defaults:
  - tracker: auto
  - _self_
  - override hydra/job_logging: none

out: outputs/${now:%Y-%m-%d}/${command}-${now:%H%M%S-%f}
seeds:
  weights: ${seed}
  order: ${seed}
  sample: ${seed}
  bootstrap: ${seed}

hydra:
  # A single job makes its own folder, once its settings have been checked.
  run:
    dir: .
  output_subdir: null
  sweep:
    dir: ${out}
    subdir: ${hydra.job.num}
  callbacks:
    around_sweep:
      _target_: rotelab.cli.sweeps.AroundSweep
  job:
    name: rotelab
  # Hydra says which job it is launching. Other libraries speak only to warn.
  hydra_logging:
    formatters:
      simple:
        class: rotelab.terminal.OneLineFormatter
    root:
      level: WARNING
    loggers:
      hydra:
        level: INFO
      hydra_plugins:
        level: INFO
