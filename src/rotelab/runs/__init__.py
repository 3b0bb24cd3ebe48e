"""Training runs, their checkpoints, and what is measured at each."""
