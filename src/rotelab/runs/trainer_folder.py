"""Reads what a transformers Trainer left in its folder, without running anything that its pickle names."""

import pickle
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rotelab.errors import InputError, require
from rotelab.storage.cache import read_json

STATE, ARGUMENTS = "trainer_state.json", "training_args.bin"
TOKENIZER = "tokenizer_config.json"
LARGEST_PICKLE = 1 << 24


@dataclass(frozen=True)
class TrainerFolder:
    """A Trainer's output. `states` holds each trainer_state.json by step."""

    path: Path
    folders: Sequence[Path]  # Those with a Trainer's files, the latest last.
    states: dict[int, dict[str, Any]]

    @property
    def last_state(self) -> dict[str, Any]:
        """The state at the latest saved step."""
        require(self.states, f"it has no {STATE}")
        return self.states[max(self.states)]

    def arguments(self) -> list[dict[str, Any]]:
        """The fields of each saved `TrainingArguments`, the latest last."""
        return [read_arguments(folder / ARGUMENTS) for folder in self.folders if (folder / ARGUMENTS).is_file()]

    def may_mask_end_token(self) -> bool:
        """Whether it padded with the end token, which transformers' collator hides from the loss, and TRL's not."""
        saved = [folder / TOKENIZER for folder in self.folders if (folder / TOKENIZER).is_file()]
        if not saved or any("packing" in arguments for arguments in self.arguments()[-1:]):
            return False
        tokenizer = read_json(saved[-1])
        return tokenizer.get("pad_token") is not None and tokenizer["pad_token"] == tokenizer.get("eos_token")

    def learning_rate(self) -> pd.Series | None:
        """The rate at each optimizer step, interpolated between the logged ones."""
        log = self.states[max(self.states)].get("log_history", []) if self.states else []
        logged = {entry["step"]: entry["learning_rate"] for entry in log if "learning_rate" in entry}
        if len(logged) < 2:
            return None
        steps = np.arange(min(logged), max(logged) + 1)
        return pd.Series(np.interp(steps, list(logged), list(logged.values())), steps)


def find_trainer_folder(path: Path | None, checkpoints: Sequence[str]) -> TrainerFolder | None:
    """The Trainer's files in a run's folder or its checkpoints' folders, or None if no Trainer wrote them."""
    near = [path, *path.glob("checkpoint-*")] if path else []
    places = dict.fromkeys(place.resolve() for place in (*near, *map(Path, checkpoints)))
    folders = [place for place in places if (place / STATE).is_file() or (place / ARGUMENTS).is_file()]
    states = {folder: read_json(folder / STATE) for folder in folders if (folder / STATE).is_file()}
    for folder, state in states.items():
        require(isinstance(state, dict) and "global_step" in state, f"{folder / STATE} is not a Trainer's state")
    folders.sort(key=lambda folder: states[folder]["global_step"] if folder in states else -1)
    by_step = {state["global_step"]: state for state in states.values()}
    return TrainerFolder(path or folders[0].parent, folders, by_step) if folders else None


class _Inert:
    """Stands in for every class and function that a pickle names, and only keeps what it is given."""

    given: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *given: Any) -> None:
        self.given = given

    def __call__(self, *given: Any) -> _Inert:
        return _Inert(*given)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Ignores an item of a subclass of dict. No setting that matters here is in one."""

    def append(self, value: Any) -> None:
        """Ignores an item of a subclass of list."""


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type(name, (_Inert,), {})

    def persistent_load(self, _: Any) -> None:
        """Leaves tensors out."""


def read_arguments(path: Path) -> dict[str, Any]:
    """The fields of a training_args.bin, as plain values. Nothing that it names is imported or called."""
    try:
        with zipfile.ZipFile(path) as archive:
            (entry,) = (entry for entry in archive.infolist() if entry.filename.endswith("/data.pkl"))
            require(entry.file_size <= LARGEST_PICKLE, "it is far too large")
            with archive.open(entry) as file:
                arguments = _plain(_InertUnpickler(file).load())
    except Exception as error:  # A damaged pickle fails in any way.
        raise InputError(f"{path} cannot be read: {error}") from error
    require(isinstance(arguments, dict) and "seed" in arguments, f"{path} does not hold TrainingArguments")
    return arguments


def _plain(value: Any, depth: int = 3) -> Any:
    """An object becomes the dict of its fields, and an enum its value."""
    if isinstance(value, _Inert):
        value = value.given[0] if value.state is None and len(value.given) == 1 else value.state
    if isinstance(value, dict):
        return {key: _plain(field, depth - 1) for key, field in value.items()} if depth else None
    return value
