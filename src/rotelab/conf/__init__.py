"""Hydra configs. A package, so that Hydra finds them wherever rotelab is installed."""
