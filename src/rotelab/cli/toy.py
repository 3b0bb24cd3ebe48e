"""A toy run as the subject of a study: its corpus and order at once, its checkpoints on demand."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rotelab.cli.corpora import text_store, token_rows
from rotelab.cli.indexes import rows_index
from rotelab.data.cohorts import sample_cohorts
from rotelab.data.order import LoggedOrder, order_table
from rotelab.data.sequences import SequenceSource, blocks_of
from rotelab.data.split import split_data
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import InputError, require
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.report.result import Result
from rotelab.runs.checkpoints import CheckpointSource
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.tokenizers import pretrained_tokenizer
from rotelab.settings.commands import TrainConfig
from rotelab.settings.corpus import MAX_VOCABULARY, TextCorpusConfig, TokenCorpusConfig
from rotelab.settings.model import ToyConfig
from rotelab.settings.sampler import CohortsConfig
from rotelab.storage.cache import Cache
from rotelab.training.spec import Observer, TrainedRun, TrainingSpec, train


class ToySubject:
    def __init__(self, config: TrainConfig, cache: Cache, observe: Observer) -> None:
        model, corpus = config.model, config.corpus
        if not isinstance(model, ToyConfig):
            raise InputError(f"{config.command} trains a model: choose a toy, not model={model.name}")
        self.config, self.cache, self.observe = config, cache, observe
        self.rows: SequenceSource
        self.tokenizer: Tokenizer | None
        ends = None
        if isinstance(corpus, TextCorpusConfig):
            store = text_store(corpus, cache)
            self.rows, self.tokenizer, ends = store.rows(corpus.length), store.tokenizer, store.ends
        elif isinstance(corpus, TokenCorpusConfig):
            given = [key for key in ("batch_size", "order", "held_out", "validation") if getattr(corpus, key)]
            require(
                not given,
                f"a toy draws its own order and controls, so corpus.{''.join(given[:1])} needs model=hf",
            )
            self.rows = token_rows(corpus.path, cache)
            self.tokenizer = pretrained_tokenizer(corpus.tokenizer, cache) if corpus.tokenizer else None
        else:
            raise InputError(f"corpus={corpus.name} is Pythia's order, which model={model.name} was not trained in")
        self.source = self.rows.digest  # Before the design plants or copies anything.
        self.design = split_data(self.rows, config.trainer, config.seeds.order, corpus.planted_copies, ends)
        self.rows, batches = self.design.rows, self.design.batches
        self.order = LoggedOrder(order_table(batches), self.rows.shape[0])
        self.steps = config.trainer.checkpoint_steps
        self.spec = TrainingSpec(
            model,
            config.trainer,
            self.rows,
            batches,
            self._vocabulary(),
            self.tokenizer,
            config.seeds.weights,
        )

    def _vocabulary(self) -> int:
        if isinstance(self.config.corpus, TextCorpusConfig) and self.tokenizer:
            return self.tokenizer.size
        extremes = [(int(each.tokens.min()), int(each.tokens.max())) for each in blocks_of(self.rows)]
        low, high = np.min(extremes), np.max(extremes)
        require(
            low >= 0 and high < MAX_VOCABULARY,
            f"token ids must be from 0 to {MAX_VOCABULARY:,}, not {low} to {high}",
        )
        return max(int(high) + 1, self.tokenizer.size if self.tokenizer else 0)

    @cached_property
    def run(self) -> TrainedRun:
        run = train(self.spec, self.cache, self.observe)
        if not run.order.table.equals(self.order.table):
            raise RuntimeError(f"the optimiser did not consume the planned order: see {run.folder}")
        return run

    @cached_property
    def series(self) -> CheckpointLoader:
        return series_of(self.run, self.cache, self.config.trainer.accelerator)

    @cached_property
    def index(self) -> SuffixIndex:
        """Of the rows as they were trained on, so that a count is a number of exposures."""
        end_id = self.tokenizer.end_id if self.tokenizer else None
        return rows_index(self.rows, self.spec.batches.ravel(), end_id, self.cache)

    def replacing(self, slots: np.ndarray) -> TrainingSpec:
        """The same run with spare rows in these slots, which are numbered through all the batches."""
        spare, batches = self.design.spare, self.spec.batches.copy()
        require(len(spare) >= len(slots), f"the corpus is too small to replace {len(slots):,} trained rows")
        batches.flat[slots] = spare[: len(slots)]
        return replace(self.spec, batches=batches)

    def trained_index(self, sample: pd.DataFrame, tokens: np.ndarray) -> tuple[SuffixIndex, bool]:
        return self.index, True

    @property
    def learning_rate(self) -> pd.Series:
        return self.run.history.set_index("step")["lr"]

    def sample(self, sampler: CohortsConfig, seed: int) -> pd.DataFrame:
        return sample_cohorts(self.order, self.steps, sampler, seed, self.design.held_out)

    def load(self, sample: pd.DataFrame, sampler: CohortsConfig, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
        return sample, self.rows.take(sample["sequence"].to_numpy()).array

    def results(self) -> Result:
        from rotelab.report.training import describe_training

        corpus: dict[str, Any] = {
            "source": self.source,
            "digest": self.rows.digest,
            "rows": self.rows.shape[0],
            "length": self.rows.shape[1],
        }
        if self.tokenizer:
            corpus["tokenizer"] = self.tokenizer.digest
        own = Result(
            notes=repeat_notes(self.order) if "profile" in self.config.command else [],
            tables={"order": self.run.order.table, "training": self.run.history},
            metrics={"learning_rate": self.config.trainer.lr, "work/updates": self.run.updates_made},
            provenance={"corpus": corpus, "training": {"order": self.order.digest, **self.run.environment}},
        )
        return describe_training(self.run.history) + own


def repeat_notes(order: LoggedOrder) -> list[str]:
    repeated = int((order.first["exposures"] > 1).sum())
    note = f"{repeated:,} rows were trained on more than once. A row's cohort is that of its first exposure."
    return [note] if repeated else []


def series_of(run: TrainedRun, cache: Cache, accelerator: str) -> CheckpointLoader:
    saved = CheckpointSource(str(run.folder / "checkpoints"), cache)
    return CheckpointLoader(saved.checkpoints(saved.steps()), cache, accelerator)
