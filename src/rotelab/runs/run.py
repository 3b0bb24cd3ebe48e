"""`TrainingRun`: what was trained on what, and when."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rotelab.data.order import Ids, Order
from rotelab.data.sequences import Sequences, SequenceSource
from rotelab.data.split import DataSplit
from rotelab.data.texts import Texts
from rotelab.data.tokenized import TokenizedCorpus
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import InputError, require
from rotelab.indexing.corpora import Indexable, indexable_sequences
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.loader import CheckpointLoader
from rotelab.settings.scoring import ScoringConfig
from rotelab.settings.seeds import SeedsConfig
from rotelab.storage.cache import Cache
from rotelab.training.spec import TrainingSpec


@dataclass(frozen=True)
class Sample:
    """Sequences to score. `table` has a row for each: sequence, cohort, batch, and perhaps more."""

    table: pd.DataFrame
    sequences: Sequences


@dataclass(frozen=True)
class Retraining:
    """What rotelab needs to train a run itself, and to train it again with a change."""

    spec: TrainingSpec
    split: DataSplit
    with_seeds: Callable[[SeedsConfig], TrainingRun]


@dataclass(frozen=True, eq=False, repr=False)
class TrainingRun:
    """A model's checkpoints, the sequences that it was trained on, and their order.

    `rotelab.open_run` and `rotelab.make_run` return one, and every pipeline takes one. A run that rotelab is to
    train has no checkpoints until `rotelab.train` has returned it with them.
    """

    name: str
    sequences: SequenceSource  # With the held-out ones.
    order: Order | None
    checkpoints: Sequence[Checkpoint]
    cache: Cache
    accelerator: str = "auto"
    seeds: SeedsConfig = field(default_factory=SeedsConfig)
    why_no_order: str = "the order in which the model saw its sequences is not known"
    find_tokenizer: Callable[[], Tokenizer | None] = lambda: None  # Put off, as it may need a download.
    learning_rate: pd.Series | None = None  # By optimizer step.

    held_out: Ids | None = None  # Sequences set aside before training. None: those that it left over serve.
    validation: Callable[[Cache], Texts] | None = None  # Opens text from outside the order, for a second estimate.
    default_control: str = "auto"
    is_renumbered: bool = False  # Sequences are numbered in order of first use, and not as any data set has them.
    separator: int | None = None  # An id that ends a document within a sequence.

    # What only some runs have.
    retraining: Retraining | None = None
    history: pd.DataFrame | None = None  # step, loss, lr, of a run that rotelab trained.
    sample: Sample | None = None  # One that was fixed beforehand, in place of a sampler's.
    scores: pd.DataFrame | None = None  # Of that sample, taken during training: sequence, step, outcomes.
    documents: Indexable | None = None  # The text that the sequences are, for a model that read it in its own way.
    text: TokenizedCorpus | None = None  # Those documents by name.
    published_prompts: dict[int, Path] = field(default_factory=dict)  # Carlini et al.'s files, by length.
    sequence_columns: Callable[[np.ndarray], dict[str, np.ndarray]] = lambda _: {}  # Such as each one's source.
    check_peer: Callable[[str], object] = lambda _: None  # Refuses a model that did not have this order.

    # For the record.
    notes: Sequence[str] = ()
    metrics: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # The groups of the config that describe it.

    def __repr__(self) -> str:
        state = f"{len(self.checkpoints)} checkpoints" if self.checkpoints else "not trained yet"
        return f"<TrainingRun {self.name}: {self.sequences.shape[0]:,} sequences, {state}>"

    @property
    def steps(self) -> list[int]:
        """The steps that can be scored, ascending. A model that was released without a step has none."""
        if self.scores is not None:
            return sorted(self.scores["step"].unique().tolist())
        if self.retraining and not self.checkpoints:
            return self.retraining.spec.trainer.checkpoint_steps
        return self.loader.steps

    @property
    def last_step(self) -> int | None:
        """The step of the last checkpoint. None stands for the end of training."""
        return self.checkpoints[-1].step if self.checkpoints else None

    @property
    def has_only_sample(self) -> bool:
        """Whether `sequences` holds a published sample, and none of the other text that was trained on."""
        return self.sample is not None and self.scores is None

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        """The model's tokenizer, or else the one named for its corpus."""
        return self.find_tokenizer()

    @cached_property
    def loader(self) -> CheckpointLoader:
        """Loads and audits the checkpoints, each at most once for a piece of work."""
        return CheckpointLoader(self.checkpoints, self.cache, self.accelerator)

    def known_order(self) -> Order:
        """The order. If it is not known, the error says how to give it."""
        if self.order is None:
            raise InputError(self.why_no_order)
        return self.order

    def known_retraining(self) -> Retraining:
        """How to train this run. Only one that rotelab trains has that."""
        if self.retraining is None:
            raise InputError(f"this needs a model that rotelab trains: choose a toy or model=finetune, not {self.name}")
        return self.retraining

    def seen_by(self, step: int | None) -> Ids:
        """The sequences that the checkpoint of `step` had been trained on, once for each exposure.

        With no order, all but the held-out sequences are taken as trained on, once each.
        """
        if self.order is not None:
            return self.order.seen_by(step)
        every = range(self.sequences.shape[0])
        return every if self.held_out is None else np.setdiff1d(every, self.held_out)

    def index_of_seen(self, step: int | None) -> SuffixIndex:
        """Indexes what the checkpoint of `step` had been trained on, so that a count is a number of exposures."""
        return indexable_sequences(self.sequences, self.seen_by(step), self.separator).cached(self.cache)

    def on_devices(self, scoring: ScoringConfig) -> TrainingRun:
        """The same run, to be scored on `scoring.devices`."""
        return self if scoring.devices is None else replace(self, accelerator=scoring.accelerator(self.accelerator))

    def at(self, steps: Sequence[int]) -> TrainingRun:
        """The same run with only these of its checkpoints."""
        absent = sorted(set(steps) - set(self.loader.steps))
        require(not absent, f"{self.name} has no checkpoint of step {absent[:3]}. Its steps are {self.loader.steps}")
        return replace(self, checkpoints=[checkpoint for checkpoint in self.checkpoints if checkpoint.step in steps])
