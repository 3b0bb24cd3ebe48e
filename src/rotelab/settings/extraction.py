"""What an extraction tries, and on which models."""

from dataclasses import dataclass, field
from typing import Any

from rotelab.errors import require, require_at_least, require_choice
from rotelab.settings.decoding import DecodingConfig
from rotelab.settings.sampler import SamplerConfig
from rotelab.settings.scoring import ScoringConfig

VARIANTS = ("beam", "anywhere", "near", "sampling")


@dataclass
class ExtractionConfig:
    """The keys of `rotelab extract`, which are the keyword arguments of `rotelab.extract`."""

    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    suffix: int | None = None
    """Tokens that must come back. None: 50, a quarter of a toy's sequence, or an example's whole answer."""
    contexts: list[int] | None = None
    """Lengths of prompt to try. None: see docs/extraction.md."""
    fixed: str | None = None
    """What prompts of different lengths share: their start, or their suffix. None: suffix for a toy, else start."""
    checkpoints: Any = None
    """None: the final model. Or all, or steps as `model.steps` takes them."""
    others: list[str] = field(default_factory=list)
    """More models that were trained on this corpus, for the size law: toy sizes, Hub ids or folders."""
    control: str = "auto"
    """A model that never saw the corpus, or none. auto: for a toy, its like trained on the unused sequences."""
    families: dict[str, list[str]] = field(default_factory=dict)
    """Other families of models by name, each with a size law of its own. The family `control` never saw the corpus."""
    index: str | None = None
    """What `rotelab index` made of this corpus. A text corpus is indexed without being asked."""
    variants: list[str] = field(default_factory=list)
    """Relaxed criteria to add: beam, anywhere, near and sampling."""
    decoding: DecodingConfig = field(default_factory=DecodingConfig)
    scoring: ScoringConfig = field(default_factory=ScoringConfig)

    def __post_init__(self) -> None:
        require_at_least("suffix", self.suffix, 1)
        require_at_least("each of contexts", None if self.contexts is None else min(self.contexts, default=0), 1)
        require_choice("fixed", self.fixed or "start", ("start", "suffix"))
        for variant in self.variants:
            require_choice("each of variants", variant, VARIANTS)
        require(self.variants or self.decoding == DecodingConfig(), "decoding settings need variants=[...]")
        require(self.scoring.precision == "float32", "one changed token changes the outcome, so extract needs float32")
        require(self.scoring.outcomes == ScoringConfig().outcomes, "extract scores nothing: leave scoring.outcomes out")
