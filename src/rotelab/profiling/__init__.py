"""From a training run to its memorisation profile, and to the retrained truth."""
