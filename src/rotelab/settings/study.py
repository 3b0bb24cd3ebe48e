"""The config of `study`, and which of its keys each study reads."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from rotelab.errors import require, require_at_least, require_choice
from rotelab.settings.commands import TrainConfig
from rotelab.settings.sampler import SamplerConfig
from rotelab.settings.scoring import ScoringConfig
from rotelab.settings.unused import refuse_unused

# The keys that each study reads, by the name of its argument.
STUDIES = {
    "counterfactual": {"pairs": "pairs", "count": "sampler.rows", "scoring": "scoring"},
    "canary": {"digits": "digits", "canaries": "canaries", "levels": "corpus.copies", "scoring": "scoring"},
    "relation": {"suffix": "suffix", "count": "sampler.rows", "scoring": "scoring"},
    "mitigations": {"mitigations": "mitigations", "count": "sampler.rows", "scoring": "scoring"},
    "masked": {
        "share": "masked",
        "lengths": "sampler.lengths",
        "count": "sampler.rows",
        "sampler": "sampler.name",
        "others": "others",
    },
}


@dataclass
class StudyConfig(TrainConfig):
    """The settings of `study`."""

    study: str | None = None
    """counterfactual, canary, relation, masked or mitigations. Each has an experiment."""
    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    scoring: ScoringConfig = field(default_factory=ScoringConfig)
    pairs: int = 6
    """counterfactual: pairs of models, which split one pool of sequences between them."""
    digits: int = 4
    """canary: digits in a secret. `canaries` of them are planted for each of `corpus.copies`, and as many not."""
    canaries: int = 6
    suffix: int | None = None
    """relation: tokens that must come back. None: a sixth of a passage."""
    masked: float = 0.15
    """masked: the share of tokens that are hidden."""
    others: list[str] = field(default_factory=list)
    """masked: more models that were trained on this corpus, for the size law."""
    mitigations: dict[str, Any] = field(default_factory=dict)
    """mitigations: by name, the keys of `model` and `trainer` that each changes, or `deduplicate`."""

    def __post_init__(self) -> None:
        require_choice("study", self.study, STUDIES)
        require_at_least("pairs", self.pairs, 2)
        require_at_least("canaries", self.canaries, 2)
        require_at_least("suffix", self.suffix, 1)
        require(1 <= self.digits <= 5, f"digits must be from 1 to 5, not {self.digits}")
        require(0 < self.masked < 1, f"masked is a share between 0 and 1, not {self.masked}")
        read, why = set(STUDIES[str(self.study)].values()), f"study={self.study} does not read it"
        refuse_unused(
            "",
            self,
            {"pairs", "digits", "canaries", "suffix", "masked", "others", "mitigations", "scoring"} - read,
            why,
        )
        refuse_unused("scoring", self.scoring, ["outcomes"], why)
        require(
            self.sampler.name == "auto" or "sampler.name" in read,
            f"sampler={self.sampler.name} would be ignored: a study has its own",
        )
        unread = [key for key in ("rows", "lengths", "from_start") if f"sampler.{key}" not in read]
        refuse_unused("sampler", self.sampler, unread, why)

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of the study's function."""
        return {name: attrgetter(key)(self) for name, key in STUDIES[str(self.study)].items()}
