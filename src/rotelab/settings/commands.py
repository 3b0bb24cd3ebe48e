"""The whole config of each command. That of `study` is in a file of its own."""

from dataclasses import dataclass, field, fields
from typing import Any

from rotelab.errors import require, require_at_least
from rotelab.settings.corpus import CorpusConfig
from rotelab.settings.estimator import EstimatorConfig
from rotelab.settings.examples import BreakdownConfig, ExamplesConfig
from rotelab.settings.extraction import ExtractionConfig
from rotelab.settings.influence import SolverConfig
from rotelab.settings.model import ModelConfig
from rotelab.settings.outcome import OutcomeConfig
from rotelab.settings.sampler import SamplerConfig
from rotelab.settings.scan import ScanSettings
from rotelab.settings.scoring import ScoringConfig
from rotelab.settings.seeds import SeedsConfig
from rotelab.settings.tracker import TrackerConfig
from rotelab.settings.trainer import TrainerConfig
from rotelab.settings.unused import refuse_unused


@dataclass
class CommandConfig:
    """What every command takes."""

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
    """The settings of `train`."""

    model: ModelConfig = field(default_factory=ModelConfig)
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)


@dataclass
class RunConfig(TrainConfig):
    """What the commands that take any run share."""

    run: str | None = None
    """What `rotelab train` or a recorder wrote. It stands for the model and the corpus."""


@dataclass
class AuditConfig(RunConfig):
    """A model's checkpoints. The corpus is not read, so that one line serves this and `profile`."""

    def __post_init__(self) -> None:
        require(hasattr(self.model, "skip"), f"model={self.model.name} has no checkpoints yet: train it, and give run=")
        require(not (self.run and getattr(self.model, "path", None)), "run= stands for the model, so leave that out")


@dataclass
class ProfileConfig(RunConfig):
    """The settings of `profile`."""

    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    scoring: ScoringConfig = field(default_factory=ScoringConfig)
    outcome: OutcomeConfig = field(default_factory=OutcomeConfig)
    estimator: EstimatorConfig = field(default_factory=EstimatorConfig)
    examples: ExamplesConfig = field(default_factory=ExamplesConfig)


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

    def share_of(self, steps: list[int]) -> list[int]:
        """Those of a run's steps that this job scores."""
        share = steps[self.shard :: self.shards] if self.step is None else [self.step]
        require(share, f"shard {self.shard} is empty: there are only {len(steps)} checkpoints")
        require(share[0] in steps, f"step={self.step} is not one of the run's checkpoints")
        return share


@dataclass
class PlanConfig(ProfileConfig):
    """The settings of `plan`."""

    pilot: str | None = None
    """A panel from a smaller sample of the same run, whose variances give the precision."""
    effect: float | None = None
    """The instantaneous effect that a typical cohort should show under the simultaneous band."""
    power: float = 0.8

    def __post_init__(self) -> None:
        refuse_unused("examples", self.examples, ["all"], "a plan counts the sample alone")
        require(self.effect is None or self.pilot, "effect= needs pilot=, a panel to take variances from")
        require(self.effect is None or self.effect > 0, f"effect must be above 0, not {self.effect}")
        require(0.05 < self.power < 1, f"power must lie between 0.05 and 1, not {self.power}")


@dataclass
class ValidateConfig(ProfileConfig):
    """The sampled sequences are the ones that each twin swaps out."""

    repeats: int = 8
    """Runs, each with its twin. Repeat r adds 1,000 r to every seed."""
    repeat: int | None = None
    """Make only this one, counted from 0: the unit that a launcher spreads."""
    replica: bool = True
    """Also train a twin with no swaps, which must equal the first run bit for bit."""

    def __post_init__(self) -> None:
        require_at_least("repeats", self.repeats, 1)
        require_at_least("repeat", self.repeat, 0)
        refuse_unused("examples", self.examples, vars(self.examples), "validate ranks the swapped sequences")
        require(
            self.estimator.method not in ("diff", "efficient", "adjusted"),
            f"estimator={self.estimator.method} would be ignored: validate tries every built-in estimator",
        )


@dataclass
class InfluenceConfig(SolverConfig, ProfileConfig):
    """The settings of `influence`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_unused("examples", self.examples, vars(self.examples), "influence ranks the swapped sequences")

    @property
    def solver(self) -> SolverConfig:
        """The solver's keys alone."""
        return SolverConfig(**{field.name: getattr(self, field.name) for field in fields(SolverConfig)})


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
    """The settings of `estimate`."""

    panel: str | None = None
    """A Parquet or delimited file."""
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    last_step: int | None = None
    """Leave out later checkpoints."""
    estimator: EstimatorConfig = field(default_factory=EstimatorConfig)
    examples: BreakdownConfig = field(default_factory=BreakdownConfig)

    def __post_init__(self) -> None:
        require(self.panel, "estimate needs panel=FILE")


@dataclass
class ExtractConfig(ExtractionConfig, RunConfig):
    """A run, and what to try on it."""


@dataclass
class ScanConfig(ScanSettings, TrainConfig):
    """A model and documents, and what to look for."""


@dataclass
class IndexConfig(CommandConfig):
    """The settings of `index`."""

    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    shard_tokens: int = 1 << 25
    """The most tokens sorted at once. Each shard being built needs some 20 bytes per token."""
    length: int = 50
    """The fewest tokens in a passage of the table of repeats."""
    most: int = 20
    """Passages in that table. 0: no table."""

    def __post_init__(self) -> None:
        require_at_least("length", self.length, 1)
        require_at_least("most", self.most, 0)


@dataclass
class CountConfig(CommandConfig):
    """The settings of `count`."""

    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    index: str | None = None
    """What `rotelab index` made. None: index `corpus`, or find that in the cache."""
    text: str | None = None
    ids: list[int] | None = None

    def __post_init__(self) -> None:
        require(bool(self.text) != bool(self.ids), "count needs text=TEXT or ids=[1,2,3], and not both")


@dataclass
class CompareConfig(CommandConfig):
    """The settings of `compare`."""

    runs: str | None = None
    """A glob of finished runs' folders, or of sweeps' folders."""
    group: str | None = None
    """A W&B group in `tracker.project`, whose runs' artifacts are fetched."""
    outcome: str | None = None
    """The panels' column. null: loglik, or else the first that the runs estimated."""
    baseline: str | None = None
    """What differences are taken from: a run's folder, or the value of a setting. null: the first folder by name."""

    def __post_init__(self) -> None:
        require(bool(self.runs) != bool(self.group), "compare needs runs=GLOB or group=NAME, and not both")


@dataclass
class SyncConfig(CommandConfig):
    """The settings of `sync`."""

    runs: str | None = None
    """A glob of finished runs' folders, or of sweeps' folders."""

    def __post_init__(self) -> None:
        require(self.runs, "sync needs runs=GLOB")


@dataclass
class UpkeepConfig(CommandConfig):
    """The settings of `cache`."""

    prune: Any = None
    """What to delete: all, or a kind of entry or a list of them. None: only show the cache."""
    unused_days: float = 0
    """Spare entries that were read or written within so many days."""

    def __post_init__(self) -> None:
        require_at_least("unused_days", self.unused_days, 0)
        require(self.prune or not self.unused_days, "unused_days needs prune=all, or a kind of entry")
