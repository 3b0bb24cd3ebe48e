"""What a toy is trained by, and its run, trained once and then found in the cache. Only a miss imports torch."""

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

VERSION = 1  # Part of every run's key. Raise it when the same spec would give other weights.

Observer = Callable[[int, float, float], None]  # Optimizer step, loss, learning rate.


@dataclass(frozen=True)
class TrainingSpec:
    """All that decides a toy's checkpoints."""

    model: ToyConfig
    trainer: TrainerConfig
    sequences: SequenceSource
    batches: np.ndarray  # Optimizer steps by slots.
    vocabulary: int
    tokenizer: Tokenizer | None
    seed: int  # Of the initial weights.
    from_text: bool = False  # The tokenizer made the sequences, so their digest covers it.
    replica: int = 0  # Above 0, the same spec is trained anew and not found in the cache.

    @property
    def key(self) -> list[Any]:
        """Its key in the cache."""
        shape = {**asdict(self.model), "name": None}
        # What only shapes the sequences and batches is covered by those.
        trainer = asdict(self.trainer) | dict.fromkeys(["held_out", "order", "hold_out", "leak", "twice"])
        data = [self.sequences.digest, digest(self.batches.tolist()), self.vocabulary]
        if self.tokenizer and not self.from_text:
            data.append(digest([self.tokenizer.backend.to_str(), self.tokenizer.end_id]))
        return [VERSION, shape, trainer, data, self.seed, self.replica]


@dataclass(frozen=True)
class TrainedSpec:
    """A finished run in the cache."""

    folder: Path
    order: LoggedOrder  # What the optimizer consumed.
    history: pd.DataFrame  # step, loss, lr
    environment: dict[str, Any]  # Device, threads and versions: all that the last bits depend on.
    steps_made: int  # By this job, and not found in the cache.


def train_spec(spec: TrainingSpec, cache: Cache, on_step: Observer | None = None) -> TrainedSpec:
    """Trains, resumes or finds a run. `on_step` hears of every step in turn, whether it is made now or was before."""
    made, observe = [], on_step or (lambda *_: None)

    def fill(folder: Path) -> None:
        with kept_environment():  # Importing Lightning sets a variable.
            from rotelab.training.loop import fit

        made.append(fit(spec, folder, observe))

    folder = cache.folder("runs", spec.key, fill, resumable=True)
    history = pd.read_parquet(folder / "training.parquet")
    if not made:
        for step in history.itertuples(index=False):
            observe(*step)
    order = LoggedOrder(pd.read_parquet(folder / "order.parquet"), spec.sequences.shape[0])
    return TrainedSpec(folder, order, history, read_json(folder / "environment.json"), sum(made))
