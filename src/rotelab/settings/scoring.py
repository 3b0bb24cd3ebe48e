"""How forward passes are made."""

from dataclasses import dataclass, field
from typing import Any

from rotelab.errors import require_at_least, require_choice
from rotelab.outcomes import OUTCOMES, resolve_outcomes

PRECISIONS = ("float32", "tf32", "float16", "bfloat16")


@dataclass
class ScoringConfig:
    """The `scoring` keys."""

    precision: str = "float32"
    """float32; fast, the quickest precision that agrees with it; or tf32, float16 or bfloat16, which must."""
    batch_size: int | None = None
    """The most sequences in one pass. None: chosen for the device. It is halved when memory runs out."""
    outcomes: list[Any] = field(default_factory=OUTCOMES.copy)
    """What is measured of each sequence: built-in names and, from Python, `Outcome`s or functions."""

    def __post_init__(self) -> None:
        require_choice("scoring.precision", self.precision, (*PRECISIONS, "fast"))
        require_at_least("scoring.batch_size", self.batch_size, 1)
        resolve_outcomes(self.outcomes)
