"""What a model is trained by, and its run, trained once and then found in the cache. Only a miss imports torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rotelab.data.order import LoggedOrder
from rotelab.data.sequences import SequenceSource
from rotelab.data.tokenizer import Tokenizer
from rotelab.environment import kept_environment
from rotelab.plugins import code_digest, import_target
from rotelab.settings.model import CustomModelConfig, FinetuneConfig, ToyConfig, TrainableConfig
from rotelab.settings.trainer import TrainerConfig
from rotelab.storage.cache import Cache, digest, read_json

VERSION = 1  # Part of every run's key. Raise it when the same spec would give other weights.

Observer = Callable[[int, float, float], None]  # Optimizer step, loss, learning rate.

# These are in a key only where they differ from their defaults, so a run that has no use for them keeps its key.
OPTIONAL = ("optimizer", "loss", "goldfish_k", "goldfish_window", "accumulate", "precision", "callbacks")


@dataclass(frozen=True)
class Pretrained:
    """The weights that a fine-tune starts from."""

    path: str  # A Hub id, or a folder's absolute path.
    identity: str  # Changes whenever the weights do.
    config: dict[str, Any]
    load: Callable[[], Any]


@dataclass(frozen=True)
class TrainingSpec:
    """All that decides a run's checkpoints."""

    model: TrainableConfig
    trainer: TrainerConfig
    sequences: SequenceSource
    batches: np.ndarray  # Optimizer steps by slots.
    vocabulary: int
    tokenizer: Tokenizer | None
    seed: int  # Of the initial weights, and of dropout.
    from_text: bool = False  # The tokenizer made the sequences, so their digest covers it.
    replica: int = 0  # Above 0, the same spec is trained anew and not found in the cache.
    base: Pretrained | None = None
    like: Mapping[str, Any] | None = None  # The environment of a run whose threads, and so whose rounding, to take.

    @property
    def toy(self) -> ToyConfig | None:
        """The model's shape, if it is a toy."""
        return self.model if isinstance(self.model, ToyConfig) else None

    @property
    def lora_rank(self) -> int:
        """The rank of the model's adapters, or 0 if all its weights are trained."""
        return self.model.lora if isinstance(self.model, FinetuneConfig) else 0

    @property
    def key(self) -> list[Any]:
        """Its key in the cache."""
        usual = vars(TrainerConfig())
        trainer = {
            key: value for key, value in vars(self.trainer).items() if key not in OPTIONAL or value != usual[key]
        }
        for name in ("loss", "optimizer"):
            if not isinstance(trainer.get(name, ""), str):
                trainer[name] = ["custom", code_digest(plug_in(f"trainer.{name}", trainer[name]))]
        if self.trainer.callbacks:
            trainer["callbacks"] = [code_digest(plug_in("trainer.callbacks", given)) for given in trainer["callbacks"]]
        # What only shapes the sequences and batches is covered by those.
        trainer |= dict.fromkeys(["held_out", "order", "hold_out", "leak", "twice"])
        data = [self.sequences.digest, digest(self.batches.tolist()), self.vocabulary]
        if self.tokenizer and not self.from_text:
            data.append(digest([self.tokenizer.backend.to_str(), self.tokenizer.end_id]))
        return [VERSION, self._model_key(), trainer, data, self.seed, self.replica]

    def _model_key(self) -> Any:
        model = self.model
        if isinstance(model, ToyConfig):
            shape: dict[str, Any] = {"name": None, "width": model.width, "layers": model.layers, "heads": model.heads}
            if model.architecture != ToyConfig.architecture:
                shape["architecture"] = model.architecture
            return shape | ({"dropout": model.dropout} if model.dropout else {})
        if isinstance(model, CustomModelConfig):
            return ["custom", code_digest(model_function(model)), model.dropout]
        assert self.base
        return ["finetune", self.base.identity, self.lora_rank, model.dropout]


def plug_in(key: str, given: Any) -> Any:
    """Returns the user's object for the setting `key`: itself, or what a dict of `_target_` and arguments names."""
    if not isinstance(given, Mapping):
        return given
    arguments = dict(given)
    return import_target(key, arguments.pop("_target_", None), arguments)


def model_function(model: CustomModelConfig) -> Callable[..., Any]:
    """Returns the user's function that makes a custom model."""
    return model._target_ if callable(model._target_) else import_target("model", model._target_, model.arguments)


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
