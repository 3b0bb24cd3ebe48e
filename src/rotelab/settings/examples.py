"""The `examples` keys: which single sequences are ranked and shown, and how the effect is broken down."""

from dataclasses import dataclass
from typing import Any

from rotelab.errors import require

MOST_SHOWN = 50


@dataclass
class BreakdownConfig:
    """The keys that need only a panel."""

    by: str | None = None
    """A column, of the panel or of `labels`, by which to break the effect down."""
    labels: Any = None
    """A table with that column, and with `sequence` or else a row for each sequence in turn."""
    shown: int = 10
    """The top examples on the page."""

    def __post_init__(self) -> None:
        require(self.by or self.labels is None, "examples.labels needs examples.by=, one of its columns")
        require(0 <= self.shown <= MOST_SHOWN, f"examples.shown must be from 0 to {MOST_SHOWN}, not {self.shown}")


@dataclass
class ExamplesConfig(BreakdownConfig):
    """The keys of a profile, which has the sequences and the checkpoints too."""

    all: bool = False
    """Rank every trained sequence and not only the sample, at up to three forward passes each."""
    tokens: bool | None = None
    """Shade the top examples' tokens. None: if that is cached, or this job scores checkpoints that are on this disk."""
