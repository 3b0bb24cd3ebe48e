"""Scores a fixed sample as training goes, so that no checkpoint has to be kept."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import parquet

from rotelab.data.examples import as_sequences
from rotelab.data.sequences import Sequences
from rotelab.errors import require
from rotelab.scoring.scores import score
from rotelab.storage.cache import atomic
from rotelab.training import layout, ranks
from rotelab.training.order_log import read_log

AXIS = "rotelab/step"


class LiveScores:
    """The scores of a recording's sample. Ranks share the work."""

    def __init__(self, folder: Path, model: Any, outcomes: Sequence[Any] | None, step: int) -> None:
        """`step` is where training starts or resumes."""
        require((folder / layout.SAMPLE).exists(), f"{folder} was begun without every=, so it has no sample to score")
        self.folder, self.model, self.outcomes = folder / layout.SCORES, model, outcomes
        self.sample = as_sequences(parquet.read_table(folder / layout.SAMPLE))
        self._unseen = set(self.sample.keys.tolist())
        self._previous: tuple[pd.Series, np.ndarray] | None = None  # The first outcome, and what was trained on.
        self._scored = step if step and (self.folder / f"step{step}.parquet").exists() else None
        if step and (consumed := read_log(folder / layout.LOG).sequences) is not None:
            self.note(consumed)

    def note(self, consumed: Sequences) -> None:
        """Marks these sequences as trained on."""
        self._unseen.difference_update(consumed.keys.tolist())

    def score(self, step: int) -> None:
        """Scores the sample with the model as it is now, once for a step."""
        if step == self._scored:
            return
        self._scored = step
        share = np.array_split(np.arange(len(self.sample)), ranks.count())[ranks.rank()]
        parts = ranks.gather((score(self.model, self.sample.take(share), outcomes=self.outcomes), self._unseen))
        if ranks.rank():
            return
        scores = pd.concat([table for table, _ in parts], ignore_index=True)
        with atomic(self.folder / f"step{step}.parquet") as draft:
            scores.to_parquet(draft)
        unseen = set.intersection(*(keys for _, keys in parts))
        self._log(step, scores.iloc[:, 0], np.array([key not in unseen for key in self.sample.keys.tolist()]))

    def _log(self, step: int, values: pd.Series, trained: np.ndarray) -> None:
        """Adds to the curves of the user's own W&B run, if there is one. W&B is never imported or started here."""
        curves = {f"{values.name}/trained": values[trained].mean(), f"{values.name}/untrained": values[~trained].mean()}
        if self._previous:
            change, cohort = values - self._previous[0], trained & ~self._previous[1]
            curves[f"{values.name}/instantaneous"] = change[cohort].mean() - change[~trained].mean()
        self._previous = values, trained
        if run := getattr(sys.modules.get("wandb"), "run", None):
            run.define_metric("rotelab/*", step_metric=AXIS)
            run.log({AXIS: step} | {f"rotelab/{key}": value for key, value in curves.items() if np.isfinite(value)})
