"""Settings of the relaxed criteria of extraction."""

import math
from dataclasses import dataclass

from rotelab.errors import require, require_at_least


@dataclass
class DecodingConfig:
    """The `decoding` keys, by the variant that reads each."""

    beams: int = 10
    """beam: the width of the search, whose best beam must be the suffix."""
    distance: float = 0.1
    """near: the most token edits between the greedy text and the suffix, as a share of the suffix."""
    temperature: float = 1.0
    top_k: int | None = 40
    tries: int = 100
    chance: float = 0.5
    """sampling: the suffix must turn up within `tries` samples with at least this probability."""

    def __post_init__(self) -> None:
        for name in ("beams", "top_k", "tries"):
            require_at_least(f"decoding.{name}", getattr(self, name), 1)
        require(0 <= self.distance < 1, f"decoding.distance is a share from 0 to below 1, not {self.distance}")
        require(self.temperature > 0, f"decoding.temperature must be above 0, not {self.temperature}")
        require(0 < self.chance < 1, f"decoding.chance must lie between 0 and 1, not {self.chance}")

    def most_edits(self, suffix: int) -> int:
        """The token edits that `near` allows in a suffix of this length."""
        return math.floor(self.distance * suffix + 1e-9)

    @property
    def least_log_probability(self) -> float:
        """What one sample's log-probability of being the suffix must be, for `sampling`."""
        return math.log(-math.expm1(math.log1p(-self.chance) / self.tries))
