"""The `sampler` group: which sequences are measured."""

from dataclasses import dataclass, field
from typing import Any

from rotelab.errors import require_at_least, require_choice

DESIGNS = ("full", "sparse")


@dataclass
class SamplerConfig:
    """What every option of the group has."""

    name: str = "???"


@dataclass
class CohortsConfig(SamplerConfig):
    """Sequences of each cohort, and controls, for a profile."""

    rows: int = 200
    """Sequences in each cohort. A smaller cohort is taken whole."""
    held_out: int = 2000
    """Controls: never-trained sequences, or else the last cohort's. As many validation sequences, if there are any."""
    batches: int | None = None
    """The most batches that a cohort's sequences may come from. None: as many as possible."""
    leads: int | None = None
    """Score a cohort only from this many checkpoints before its base. None: from the first, or three if sparse."""
    design: str = "full"
    """full, or sparse to score a cohort after training only at lags 0, 1, 2, 4 ... and at the end."""

    def __post_init__(self) -> None:
        require_at_least("sampler.rows", self.rows, 2)
        require_at_least("sampler.held_out", self.held_out, 0)
        require_at_least("sampler.batches", self.batches, 1)
        require_at_least("sampler.leads", self.leads, 0)
        require_choice("sampler.design", self.design, DESIGNS)


@dataclass
class WindowsConfig(SamplerConfig):
    """uniform, duplicates, answers or auto, for extraction. docs/extraction.md says what auto chooses."""

    rows: int | None = None
    """Sequences of each length, and with duplicates, of each quarter octave too. None: 1,000, or a toy's 32."""
    lengths: list[int] | None = None
    """Tokens in a sequence, prompt and suffix together. None: the paper's, as far as the corpus allows."""
    from_start: bool = False
    """With uniform, take each sequence's or document's first tokens, and not a window at a random place."""

    def __post_init__(self) -> None:
        require_at_least("sampler.rows", self.rows, 1)
        require_at_least("each of sampler.lengths", None if self.lengths is None else min(self.lengths, default=0), 2)

    @property
    def size(self) -> int:
        """`rows`, or its default for anything but a toy."""
        return self.rows or 1000


@dataclass
class CustomSamplerConfig(SamplerConfig):
    """A user's choice of the sequences that a profile scores."""

    _target_: str | None = None
    """A function such as my_package.my_function, from the run and a seed to sequence numbers."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Its keyword arguments."""
