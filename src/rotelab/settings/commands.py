"""The whole config of each command."""

from dataclasses import dataclass, field
from typing import Any

from rotelab.errors import require, require_at_least, require_choice
from rotelab.settings.corpus import CorpusConfig
from rotelab.settings.decoding import DecodingConfig
from rotelab.settings.estimator import EstimatorConfig
from rotelab.settings.model import ModelConfig
from rotelab.settings.sampler import SamplerConfig
from rotelab.settings.scoring import ScoringConfig
from rotelab.settings.tracker import TrackerConfig
from rotelab.settings.trainer import TrainerConfig


@dataclass
class SeedsConfig:
    """Each follows `seed` unless it is set. Equal values still give unrelated streams."""

    weights: int = 0
    order: int = 0
    sample: int = 0
    bootstrap: int = 0


@dataclass
class CommandConfig:
    command: str = "???"
    out: str = "???"
    """Where the results go. A sweep makes a subfolder for each job."""
    cache: str | None = None
    """None: the user's cache folder."""
    seed: int = 0
    seeds: SeedsConfig = field(default_factory=SeedsConfig)
    tracker: TrackerConfig = field(default_factory=TrackerConfig)
    then_compare: bool = False
    """After a sweep, compare its jobs, into OUT/comparison."""


@dataclass
class TrainConfig(CommandConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)


@dataclass
class ProfileConfig(TrainConfig):
    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    scoring: ScoringConfig = field(default_factory=ScoringConfig)
    estimator: EstimatorConfig = field(default_factory=EstimatorConfig)


@dataclass
class ScoreConfig(ProfileConfig):
    """The keys of `profile`, so that one line serves both, and a share of the checkpoints."""

    step: int | None = None
    """Score only this checkpoint. The sample is still that of the whole run."""
    shards: int = 1
    shard: int = 0
    """Score only every `shards`-th checkpoint, from this one, counted from 0."""

    def __post_init__(self) -> None:
        require_at_least("shards", self.shards, 1)
        require(0 <= self.shard < self.shards, f"shard must be from 0 to shards - 1 = {self.shards - 1}")
        require(self.step is None or self.shards == 1, "give step= or shards=, not both")


@dataclass
class PlanConfig(ProfileConfig):
    pilot: str | None = None
    """A panel from a smaller sample of the same run, whose variances give the precision."""
    effect: float | None = None
    """The instantaneous effect that a typical cohort should show under the simultaneous band."""
    power: float = 0.8

    def __post_init__(self) -> None:
        require(self.effect is None or self.pilot, "effect= needs pilot=, a panel to take variances from")
        require(self.effect is None or self.effect > 0, f"effect must be above 0, not {self.effect}")
        require(0.05 < self.power < 1, f"power must lie between 0.05 and 1, not {self.power}")


@dataclass
class ValidateConfig(ProfileConfig):
    """The sampled rows are the ones that each twin swaps out."""

    repeats: int = 8
    """Runs, each with its twin. Repeat r adds 1,000 r to every seed."""
    repeat: int | None = None
    """Make only this one, counted from 0: the unit that a launcher spreads."""
    replica: bool = True
    """Also train a twin with no swaps, which must equal the first run bit for bit."""

    def __post_init__(self) -> None:
        require_at_least("repeats", self.repeats, 1)
        require_at_least("repeat", self.repeat, 0)


@dataclass
class InfluenceConfig(ProfileConfig):
    damping: float = 0.01
    """Added to the Hessian's diagonal."""
    curvature_rows: int = 128
    """Trained rows that the Hessian is taken over."""
    iterations: int = 40
    """The most steps of conjugate gradients in one solve."""
    together: int = 100
    """Sequences that share a solve, under random signs. 1 is exact, and more adds noise but no bias."""

    def __post_init__(self) -> None:
        require(self.damping > 0, f"damping must be above 0, not {self.damping}")
        for name in ("curvature_rows", "iterations", "together"):
            require_at_least(name, getattr(self, name), 1)


@dataclass
class ColumnsConfig:
    """What the panel's file calls each column, where that is something else."""

    sequence: str | None = None
    step: str | None = None
    cohort: str | None = None
    batch: str | None = None
    loglik: str | None = None
    accuracy: str | None = None
    rank: str | None = None
    entropy: str | None = None


@dataclass
class EstimateConfig(CommandConfig):
    panel: str | None = None
    """A Parquet or delimited file."""
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    last_step: int | None = None
    """Leave out later checkpoints."""
    estimator: EstimatorConfig = field(default_factory=EstimatorConfig)

    def __post_init__(self) -> None:
        require(self.panel, "estimate needs panel=FILE")


@dataclass
class ExtractConfig(TrainConfig):
    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    suffix: int | None = None
    """Tokens that must come back. None: 50, or a quarter of a toy's row."""
    contexts: list[int] | None = None
    """Lengths of prompt to try. None: see docs/extraction.md."""
    fixed: str | None = None
    """What prompts of different lengths share: their start, or their suffix. None: suffix for a toy, else start."""
    checkpoints: Any = None
    """None: the final model. Or all, or steps as `model.steps` takes them."""
    others: list[str] = field(default_factory=list)
    """More models that were trained on this corpus, for the size law: toy sizes, Hub ids or folders."""
    control: str = "auto"
    """A model that never saw the corpus, or none. auto: for a toy, its like trained on the rows left over."""
    index: str | None = None
    """What `rotelab index` made of this corpus. A text corpus is indexed without being asked."""
    variants: list[str] = field(default_factory=list)
    """Looser kinds of extraction to add: beam, anywhere, near and sampling."""
    decoding: DecodingConfig = field(default_factory=DecodingConfig)
    scoring: ScoringConfig = field(default_factory=ScoringConfig)

    def __post_init__(self) -> None:
        require_at_least("suffix", self.suffix, 1)
        require_at_least("each of contexts", None if self.contexts is None else min(self.contexts, default=0), 1)
        require_choice("fixed", self.fixed or "start", ("start", "suffix"))
        for variant in self.variants:
            require_choice("each of variants", variant, ("beam", "anywhere", "near", "sampling"))
        require(self.scoring.precision == "float32", "one changed token changes a verdict, so extract needs float32")


@dataclass
class IndexConfig(CommandConfig):
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    shard_tokens: int = 1 << 25
    """The most tokens sorted at once. Each shard being built needs some 20 bytes a token."""
    length: int = 50
    """The fewest tokens in a passage of the table of repeats."""
    most: int = 20
    """Passages in that table. 0: no table."""

    def __post_init__(self) -> None:
        require_at_least("length", self.length, 1)
        require_at_least("most", self.most, 0)


@dataclass
class CountConfig(CommandConfig):
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    index: str | None = None
    """What `rotelab index` made. None: index `corpus`, or find that in the cache."""
    text: str | None = None
    ids: list[int] | None = None

    def __post_init__(self) -> None:
        require(bool(self.text) != bool(self.ids), "count needs text=TEXT or ids=[1,2,3], and not both")


@dataclass
class CompareConfig(CommandConfig):
    runs: str | None = None
    """A glob of finished runs' folders, or of sweeps' folders."""
    group: str | None = None
    """A W&B group in `tracker.project`, whose runs' artifacts are fetched."""
    outcome: str = "loglik"
    baseline: str | None = None
    """What differences are taken from: a run's folder, or the value of a setting. null: the first folder by name."""

    def __post_init__(self) -> None:
        require(bool(self.runs) != bool(self.group), "compare needs runs=GLOB or group=NAME, and not both")


@dataclass
class SyncConfig(CommandConfig):
    runs: str | None = None
    """A glob of finished runs' folders, or of sweeps' folders."""

    def __post_init__(self) -> None:
        require(self.runs, "sync needs runs=GLOB")


@dataclass
class UpkeepConfig(CommandConfig):
    prune: Any = None
    """What to delete: all, or a kind of entry or a list of them. None: only show the cache."""
    unused_days: float = 0
    """Spare entries that were read or written within so many days."""

    def __post_init__(self) -> None:
        require_at_least("unused_days", self.unused_days, 0)
        require(self.prune or not self.unused_days, "unused_days needs prune=all, or a kind of entry")


@dataclass
class StudyConfig(ExtractConfig):
    study: str | None = None
    """counterfactual, canary, relation or masked. Each has an experiment of its name."""
    pairs: int = 6
    """counterfactual: pairs of models, which split one pool of rows between them."""
    digits: int = 4
    """canary: digits in a secret. `canaries` of them are planted for each of `corpus.copies`, and as many not."""
    canaries: int = 6
    masked: float = 0.15
    """masked: the share of tokens that are hidden."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("study", self.study, ("counterfactual", "canary", "relation", "masked"))
        require_at_least("pairs", self.pairs, 2)
        require_at_least("canaries", self.canaries, 2)
        require(1 <= self.digits <= 5, f"digits must be from 1 to 5, not {self.digits}")
        require(0 < self.masked < 1, f"masked is a share between 0 and 1, not {self.masked}")
