"""A toy run, trained once and then found in the cache. Only a miss imports torch."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rotelab.data.order import LoggedOrder
from rotelab.data.sequences import SequenceSource
from rotelab.data.tokenizer import Tokenizer
from rotelab.environment import kept_environment
from rotelab.settings.model import ToyConfig
from rotelab.settings.trainer import TrainerConfig
from rotelab.storage.cache import Cache, digest, read_json

VERSION = 1  # Part of every run's key. Raise it when the same recipe would give other weights.

Observer = Callable[[int, float, float], None]  # Update, loss, learning rate.


@dataclass(frozen=True)
class TrainingSpec:
    model: ToyConfig
    trainer: TrainerConfig
    rows: SequenceSource
    batches: np.ndarray  # Updates by slots.
    vocabulary: int
    tokenizer: Tokenizer | None
    seed: int  # Of the initial weights.
    replica: int = 0  # Above 0, the same recipe is trained anew and not found in the cache.

    @property
    def key(self) -> list[Any]:
        shape = {**asdict(self.model), "name": None}
        # What only shapes the rows and batches is covered by those.
        trainer = asdict(self.trainer) | dict.fromkeys(["held_out", "order", "hold_out", "leak", "twice"])
        data = [self.rows.digest, digest(self.batches.tolist()), self.vocabulary]
        return [VERSION, shape, trainer, data, self.seed, self.replica]


@dataclass(frozen=True)
class TrainedRun:
    folder: Path
    order: LoggedOrder  # What the optimiser consumed.
    history: pd.DataFrame  # step, loss, lr
    environment: dict[str, Any]  # Device, threads and versions: all that the last bits depend on.
    updates_made: int  # By this job, and not found in the cache.


def train(spec: TrainingSpec, cache: Cache, observe: Observer = lambda *_: None) -> TrainedRun:
    """`observe` hears of every update in turn, whether it is made now or was made before."""
    made = []

    def fill(folder: Path) -> None:
        with kept_environment():  # Importing Lightning sets a variable.
            from rotelab.training.loop import fit

        made.append(fit(spec, folder, observe))

    folder = cache.folder("runs", spec.key, fill, resumable=True)
    history = pd.read_parquet(folder / "training.parquet")
    if not made:
        for update in history.itertuples(index=False):
            observe(*update)
    order = LoggedOrder(pd.read_parquet(folder / "order.parquet"), spec.rows.shape[0])
    return TrainedRun(folder, order, history, read_json(folder / "environment.json"), sum(made))
