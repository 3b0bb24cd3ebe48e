"""The seeds of a run, and of what is drawn from it."""

from dataclasses import dataclass


@dataclass
class SeedsConfig:
    """Each follows `seed` unless it is set. Equal values still give unrelated streams."""

    weights: int = 0
    order: int = 0
    sample: int = 0
    bootstrap: int = 0

    def plus(self, offset: int) -> SeedsConfig:
        """Adds `offset` to every seed."""
        return SeedsConfig(**{name: seed + offset for name, seed in vars(self).items()})
