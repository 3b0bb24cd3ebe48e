"""What a scan looks for."""

from dataclasses import dataclass, field

from rotelab.errors import require, require_at_least
from rotelab.settings.examples import MOST_SHOWN
from rotelab.settings.scoring import ScoringConfig


@dataclass
class ScanSettings:
    """The keys of `rotelab scan`, which are the keyword arguments of `rotelab.scan`."""

    suffix: int = 50
    """The fewest tokens in a span."""
    contexts: list[int] = field(default_factory=lambda: [8, 16, 32, 64, 128, 256])
    """Lengths of prompt to try for each span, before all the context that its pass had."""
    window: int | None = None
    """The most tokens in one pass. None: the model's context, up to 8,192."""
    control: str = "none"
    """A model that never saw the documents."""
    index: str | None = None
    """What `rotelab index` made of the model's training data. Its counts give each span's kind."""
    shown: int = 10
    """The top documents on the page."""
    scoring: ScoringConfig = field(default_factory=ScoringConfig)

    def __post_init__(self) -> None:
        require_at_least("suffix", self.suffix, 1)
        require_at_least("each of contexts", min(self.contexts, default=1), 1)
        require_at_least("window", self.window, 4)
        require(0 <= self.shown <= MOST_SHOWN, f"shown must be from 0 to {MOST_SHOWN}, not {self.shown}")
        require(self.scoring.precision == "float32", "one changed token ends a span, so scan needs float32")
        require(self.scoring.outcomes == ScoringConfig().outcomes, "scan scores nothing: leave scoring.outcomes out")
