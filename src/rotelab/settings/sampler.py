"""The `sampler` group: which rows are measured."""

from dataclasses import dataclass

from rotelab.errors import require_at_least


@dataclass
class SamplerConfig:
    name: str = "???"


@dataclass
class CohortsConfig(SamplerConfig):
    rows: int = 200
    """Rows in each cohort. A smaller cohort is taken whole."""
    held_out: int = 2000
    """Never-trained rows, and as many validation rows if there are any."""
    batches: int | None = None
    """The most batches that a cohort's rows may come from. None: as many as possible."""
    leads: int | None = None
    """Score a cohort only from this many checkpoints before its base. None: at every checkpoint."""

    def __post_init__(self) -> None:
        require_at_least("sampler.rows", self.rows, 2)
        require_at_least("sampler.held_out", self.held_out, 0)
        require_at_least("sampler.batches", self.batches, 1)
        require_at_least("sampler.leads", self.leads, 0)


@dataclass
class WindowsConfig(SamplerConfig):
    """uniform, duplicates, or auto: a toy's planted passages, duplicates for other toys and Carlini, else uniform."""

    rows: int | None = None
    """Sequences of each length, and with duplicates, of each quarter octave too. None: 1,000, or a toy's 32."""
    lengths: list[int] | None = None
    """Tokens in a sequence, prompt and suffix together. None: the paper's, as far as the corpus allows."""
    from_start: bool = False
    """With uniform, take each row's or document's first tokens, and not a window at a random place."""

    def __post_init__(self) -> None:
        require_at_least("sampler.rows", self.rows, 1)
        require_at_least("each of sampler.lengths", None if self.lengths is None else min(self.lengths, default=0), 2)

    @property
    def size(self) -> int:
        return self.rows or 1000
