"""A checkpoint in a folder or on the Hub: its identity, its config and its files. Nothing here loads weights."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

lazy from huggingface_hub import try_to_load_from_cache

from rotelab.errors import require
from rotelab.scoring.weight_files import MODEL_CONFIG, adapter_sets, checkpoint_files, weight_sets
from rotelab.storage import hub
from rotelab.storage.cache import digest, file_stamp, read_json
from rotelab.storage.limits import require_disk


class Checkpoint(Protocol):
    """A saved model, or a saved adapter with its base."""

    @property
    def step(self) -> int | None:
        """Its optimizer step, or None for a model that was released without one."""

    @property
    def name(self) -> str:
        """Its folder's or revision's name."""

    @property
    def identity(self) -> str:
        """A digest that is cheap to get, and different whenever the files are."""

    @property
    def origin(self) -> str:
        """The commit or folder, for the record."""

    @property
    def base(self) -> Checkpoint | None:
        """The model that an adapter goes on. None for a whole model."""

    def config(self) -> dict[str, Any]:
        """Returns the model's config.json, which for an adapter is its base's."""

    def read(self, name: str) -> Any:
        """Returns one of its JSON files."""

    def download_bytes(self) -> int:
        """Returns the size of its own files that are not on this machine yet."""

    def weight_bytes(self) -> int:
        """Returns the size of the weights that get loaded, as they are stored."""

    def fetch(self, scratch: Path) -> Path:
        """Returns a folder for `from_pretrained`. A step that has to be downloaded goes under `scratch`."""


@dataclass(frozen=True)
class LocalCheckpoint:
    """A checkpoint in the folder `origin`."""

    step: int | None
    name: str
    stamp: str  # Changes whenever its files do.
    origin: str
    base: Checkpoint | None = None

    @property
    def identity(self) -> str:
        return digest([self.stamp, self.base.identity]) if self.base else self.stamp

    def config(self) -> dict[str, Any]:
        return self.base.config() if self.base else self.read(MODEL_CONFIG)

    def read(self, name: str) -> Any:
        return read_json(Path(self.origin, name))

    def download_bytes(self) -> int:
        return 0

    def weight_bytes(self) -> int:
        folder = Path(self.origin)
        return _weight_bytes({name: (folder / name).stat().st_size for name in local_files(folder)}, self.base)

    def fetch(self, scratch: Path) -> Path:
        return Path(self.origin)


@dataclass(frozen=True)
class HubCheckpoint:
    """A checkpoint at the commit `origin` of a Hub repository."""

    step: int | None
    name: str
    repo: str
    origin: str
    files: dict[str, int | None]  # Sizes in bytes, where the Hub gave them.
    is_kept: bool = False  # A released model is used again and again, so it goes to the Hub's usual cache and stays.
    base: Checkpoint | None = None

    @property
    def identity(self) -> str:
        return digest([self.repo, self.origin, *([self.base.identity] if self.base else [])])

    def config(self) -> dict[str, Any]:
        return self.base.config() if self.base else self.read(MODEL_CONFIG)

    def read(self, name: str) -> Any:
        return read_json(self._download(name, None))

    def download_bytes(self) -> int:
        return 0 if self._users_copy() else sum(size or 0 for size in self.files.values())

    def weight_bytes(self) -> int:
        return _weight_bytes(self.files, self.base)

    def fetch(self, scratch: Path) -> Path:
        if folder := self._users_copy():
            return folder
        if not self.is_kept:
            require_disk(scratch, self.download_bytes(), f"{self.name} of {self.repo}")
        paths = [self._download(name, None if self.is_kept else scratch) for name in self.files]
        return paths[0].parent

    def _users_copy(self) -> Path | None:
        paths = [try_to_load_from_cache(self.repo, name, revision=self.origin) for name in self.files]
        return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None

    def _download(self, name: str, folder: Path | None) -> Path:
        return hub.download(self.repo, name, self.origin, folder)


def _weight_bytes(sizes: Mapping[str, int | None], base: Checkpoint | None) -> int:
    stored_bytes = sum(sizes[name] or 0 for files in (weight_sets(sizes) or adapter_sets(sizes))[:1] for name in files)
    return stored_bytes + (base.weight_bytes() if base else 0)


def is_folder(path: str, key: str = "model.path") -> bool:
    """Whether the setting `key` names a folder. Anything else is taken for a Hub id, unless it can only be a path."""
    if Path(path).expanduser().is_dir():
        return True
    require(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", path), f"{key}={path} is neither a folder nor a Hub id")
    return False


def require_unchanged(checkpoint: Checkpoint) -> None:
    """Refuses a folder that was written to since it was opened. Its new weights would be filed as the old ones."""
    if isinstance(checkpoint, LocalCheckpoint):
        folder = Path(checkpoint.origin)
        require(
            folder.is_dir() and folder_stamp(folder) == checkpoint.stamp,
            f"{folder} has changed since the run was opened: open the run again, or run the command again",
        )


def folder_stamp(folder: Path) -> str:
    """Returns a digest that changes whenever a checkpoint's files do."""
    return digest([file_stamp(folder / file) for file in local_files(folder)])


def local_files(folder: Path) -> list[str]:
    """Lists a checkpoint's weights and config, or nothing if either is missing."""
    return checkpoint_files([path.name for path in folder.glob("*") if path.is_file()], every_format=True)
