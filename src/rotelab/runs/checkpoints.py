"""Finds a run's checkpoints by step, in a folder or on the Hub. Nothing here loads weights."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from rotelab.errors import InputError, require
from rotelab.runs.step_names import end_of_stage_before, how_to_convert, native_steps, passed_over, steps_of_stage
from rotelab.runs.steps import how_to_skip
from rotelab.scoring.weight_files import ADAPTER_CONFIG, MODEL_CONFIG, adapter_sets, checkpoint_files, weight_sets
from rotelab.storage import hub
from rotelab.storage.cache import Cache, digest, file_stamp, read_json
from rotelab.storage.limits import require_disk


class Checkpoint(Protocol):
    """A saved model, or a saved adapter with its base."""

    @property
    def step(self) -> int | None:
        """None for a model that was released without one."""

    @property
    def name(self) -> str:
        """Its folder's or revision's name."""

    @property
    def identity(self) -> str:
        """Cheap to get, and different whenever the files are."""

    @property
    def origin(self) -> str:
        """The commit or folder, for the record."""

    @property
    def base(self) -> "Checkpoint | None":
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
        return _weight_bytes({name: (folder / name).stat().st_size for name in _local_files(folder)}, self.base)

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
        from huggingface_hub import try_to_load_from_cache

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


class CheckpointSource:
    """The revisions of a Hub repository, or the subfolders of a folder, that are named for a step.

    `base` is the folder or Hub id of the model that training began from. Adapters name their own, which it replaces.
    `stage` chooses among names such as stage2-step1000.
    """

    def __init__(self, path: str, cache: Cache, base: str | None = None, stage: str | None = None) -> None:
        self.path, self.cache, self.base, self.stage = path, cache, base, stage
        self._names: list[str] = []
        self.folder = Path(path).expanduser() if is_folder(path) else None
        self._commits: dict[str, str] = {}
        self._bases: dict[tuple[str, str | None], LocalCheckpoint | HubCheckpoint] = {}

    def steps(self) -> dict[int, str]:
        """Returns the name of each step, in order."""
        if self.folder:
            self._names = [child.name for child in self.folder.iterdir() if not child.is_file()]
        else:
            self._commits = self._commits or hub.branches(self.path, self.cache)
            self._names = list(self._commits)
        return steps_of_stage(self.path, self._names, self.stage) or native_steps(self.path, self._names)

    def passed_over(self, steps: Mapping[int, str]) -> list[str]:
        """Returns notes on what looks like a checkpoint, and is not among the `steps` that were listed."""
        return passed_over(self.path, set(self._names) - set(steps.values()))

    def checkpoints(self, names: Mapping[int, str]) -> list[Checkpoint]:
        """Returns these steps' checkpoints. Refuses, before any weights are downloaded, if one lacks them."""
        with ThreadPoolExecutor(8) as pool:
            listed = list(pool.map(self._listed, names, names.values()))
        broken = [step for step, checkpoint in zip(names, listed, strict=True) if checkpoint is None]
        if broken and (advice := how_to_convert(names[broken[0]])):
            raise InputError(f"{names[broken[0]]} of {self.path} is in its trainer's own format. {advice}")
        if broken:
            raise InputError(
                f"weights or config.json are missing from {', '.join(names[step] for step in broken)} "
                f"of {self.path}. {how_to_skip(broken)}"
            )
        return [self._with_base(checkpoint) for checkpoint in listed if checkpoint]

    def released(self, revision: str | None = None) -> LocalCheckpoint | HubCheckpoint:
        """Returns the folder's own weights, or a repository's `revision` or main. Never a stand-in for a step."""
        checkpoint = self._listed(None, "." if self.folder else revision or "main")
        if checkpoint is None:
            raise InputError(f"weights or config.json are missing from {self.path}")
        return self._with_base(checkpoint)

    def base_checkpoint(self) -> Checkpoint | None:
        """Returns the model that training began from, as step 0.

        It is `base`, or else the end of the stage before, or else the one that the adapters name.
        """
        if self.base:
            return replace(self._base(self.base, None), step=0)
        steps = self.steps()
        if before := end_of_stage_before(self.path, self._names, next(iter(steps.values()), "")):
            return self.checkpoints({0: before})[0]
        candidates = (self._listed(step, name) for step, name in steps.items())
        first = next(filter(None, candidates), None) if steps else self._listed(None, "." if self.folder else "main")
        return replace(self._base_of(first), step=0) if first and ADAPTER_CONFIG in _files_of(first) else None

    def _listed(self, step: int | None, name: str) -> LocalCheckpoint | HubCheckpoint | None:
        """None if it lacks weights or their config."""
        if self.folder:
            folder = (self.folder / name).resolve()
            name = folder.name if step is None else name
            # peft saves an adapter that is not named "default" in a subfolder.
            if (
                not _local_files(folder)
                and len(inner := list(folder.glob(f"*/{ADAPTER_CONFIG}"))) == 1
                and step is not None
            ):
                folder = inner[0].parent
            files = _local_files(folder)
            return LocalCheckpoint(step, name, _stamp(folder), str(folder)) if files else None
        listing = hub.model_listing(self.path, name, self._commits.get(name), self.cache)
        sizes = {file: listing["files"][file] for file in checkpoint_files(listing["files"], every_format=False)}
        return HubCheckpoint(step, name, self.path, listing["commit"], sizes, is_kept=step is None) if sizes else None

    def _with_base(self, checkpoint: LocalCheckpoint | HubCheckpoint) -> LocalCheckpoint | HubCheckpoint:
        files = _files_of(checkpoint)
        if ADAPTER_CONFIG not in files:
            return checkpoint
        where = f"{checkpoint.name} of {self.path}"
        require(
            MODEL_CONFIG not in files,
            f"{where} holds two different sets of weights, a whole model and an adapter, and nothing says whether "
            "the adapter was merged into it: move one of them to another folder",
        )
        require(find_spec("peft"), f"{where} is a PEFT adapter, which needs peft: pip install peft")
        return replace(checkpoint, base=self._base_of(checkpoint))

    def _base_of(self, adapter: Checkpoint) -> LocalCheckpoint | HubCheckpoint:
        if self.base:
            base = self._base(self.base, None)
        else:
            config, advice = adapter.read(ADAPTER_CONFIG), "name the model that it was trained on with model.base="
            named = config.get("base_model_name_or_path")
            require(named, f"the adapter {adapter.name} of {self.path} does not name its base: {advice}")
            try:
                base = self._base(named, config.get("revision"))
            except InputError as error:
                raise InputError(f"the base {named} of the adapter {adapter.name} cannot be found: {advice}") from error
        require(base.base is None, f"the base of {adapter.name} is itself an adapter: merge it into its own base first")
        return base

    def _base(self, path: str, revision: str | None) -> LocalCheckpoint | HubCheckpoint:
        if (path, revision) not in self._bases:
            is_folder(path, "model.base")
            self._bases[path, revision] = replace(CheckpointSource(path, self.cache).released(revision), name="base")
        return self._bases[path, revision]


def _files_of(checkpoint: LocalCheckpoint | HubCheckpoint) -> list[str]:
    return _local_files(Path(checkpoint.origin)) if isinstance(checkpoint, LocalCheckpoint) else list(checkpoint.files)


def require_unchanged(checkpoint: Checkpoint) -> None:
    """Refuses a folder that was written to since it was opened. Its new weights would be filed as the old ones."""
    if isinstance(checkpoint, LocalCheckpoint):
        folder = Path(checkpoint.origin)
        require(
            folder.is_dir() and _stamp(folder) == checkpoint.stamp,
            f"{folder} has changed since the run was opened: open the run again, or run the command again",
        )


def _stamp(folder: Path) -> str:
    return digest([file_stamp(folder / file) for file in _local_files(folder)])


def _local_files(folder: Path) -> list[str]:
    return checkpoint_files([path.name for path in folder.glob("*") if path.is_file()], every_format=True)
