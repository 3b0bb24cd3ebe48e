"""A run's checkpoints by step, in a folder or on the Hub. Nothing here loads weights."""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from rotelab.errors import InputError, require
from rotelab.storage import hub
from rotelab.storage.cache import Cache, digest, file_stamp, read_json
from rotelab.storage.limits import require_disk, require_memory

_STEP = re.compile(r"(?:stage1-)?(?:step|checkpoint)[-_]?(\d+)(?:-tokens\w+)?")
_SHARD = r"-\d+-of-(\d+)"


class Checkpoint(Protocol):
    @property
    def step(self) -> int | None:
        """None for a model that was released without one."""

    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> str:
        """Cheap to get, and different whenever the files are."""

    @property
    def origin(self) -> str:
        """The commit or folder, for the record."""

    def config(self) -> dict[str, Any]: ...

    def download_bytes(self) -> int: ...

    def fetch(self, scratch: Path) -> Path:
        """A folder for `from_pretrained`. A step that has to be downloaded goes under `scratch`."""


@dataclass(frozen=True)
class LocalCheckpoint:
    step: int | None
    name: str
    identity: str
    origin: str

    def config(self) -> dict[str, Any]:
        return read_json(Path(self.origin, "config.json"))

    def download_bytes(self) -> int:
        return 0

    def fetch(self, scratch: Path) -> Path:
        folder = Path(self.origin)
        _require_loadable(self, sum((folder / name).stat().st_size for name in _local_files(folder)))
        return folder


@dataclass(frozen=True)
class HubCheckpoint:
    step: int | None
    name: str
    repo: str
    origin: str
    files: dict[str, int | None]  # Sizes in bytes, where the Hub gave them.

    @property
    def identity(self) -> str:
        return digest([self.repo, self.origin])

    def config(self) -> dict[str, Any]:
        return read_json(self._download("config.json", None))

    def download_bytes(self) -> int:
        return 0 if self._users_copy() else sum(size or 0 for size in self.files.values())

    def fetch(self, scratch: Path) -> Path:
        size = sum(size or 0 for size in self.files.values())
        _require_loadable(self, size)
        if folder := self._users_copy():
            return folder
        if self.step is not None:
            require_disk(scratch, size, f"{self.name} of {self.repo}")
        # A released model is used again and again, so it goes to the Hub's usual cache and stays.
        paths = [self._download(name, None if self.step is None else scratch) for name in self.files]
        return paths[0].parent

    def _users_copy(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        found = [try_to_load_from_cache(self.repo, name, revision=self.origin) for name in self.files]
        return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None

    def _download(self, name: str, folder: Path | None) -> Path:
        return hub.download(self.repo, name, self.origin, folder)


def _require_loadable(checkpoint: Checkpoint, stored_bytes: int) -> None:
    """The config is read only for a large model, since it may have to be downloaded."""
    config = checkpoint.config() if stored_bytes > 1 << 28 else {}
    half = (config.get("dtype") or config.get("torch_dtype")) in ("float16", "bfloat16")
    require_memory(stored_bytes * (1 + half), f"loading {checkpoint.name} in float32", "choose a smaller model")


def is_folder(path: str) -> bool:
    """Anything else is taken for a Hub id, unless it can only be a path."""
    if Path(path).expanduser().is_dir():
        return True
    require(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", path), f"model.path={path} is neither a folder nor a Hub id")
    return False


class CheckpointSource:
    """The revisions of a Hub repository, or the subfolders of a folder, that are named for a step."""

    def __init__(self, path: str, cache: Cache) -> None:
        self.path, self.cache = path, cache
        self.folder = Path(path).expanduser() if is_folder(path) else None
        self._commits: dict[str, str] = {}

    def steps(self) -> dict[int, str]:
        if self.folder:
            names = [child.name for child in self.folder.iterdir() if child.is_dir()]
        else:
            self._commits = hub.branches(self.path, self.cache)
            names = list(self._commits)
        steps: dict[int, str] = {}
        for name in sorted(names):
            if match := _STEP.fullmatch(name):
                step = int(match[1])
                require(
                    step not in steps,
                    f"{self.path} has two checkpoints of step {step}: {steps.get(step)}, {name}",
                )
                steps[step] = name
        return dict(sorted(steps.items()))

    def checkpoints(self, names: Mapping[int, str]) -> list[Checkpoint]:
        """Refuses, before anything is downloaded, if any of them lacks weights."""
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(self._checkpoint, names, names.values()))
        broken = [step for step, checkpoint in zip(names, found, strict=True) if checkpoint is None]
        if broken:
            raise InputError(
                f"weights or config.json are missing from {', '.join(names[step] for step in broken)} "
                f"of {self.path}. {how_to_skip(broken)}"
            )
        return [checkpoint for checkpoint in found if checkpoint]

    def released(self) -> Checkpoint:
        """The folder's own weights, or the repository's main branch. Never a stand-in for a step."""
        checkpoint = self._checkpoint(None, "." if self.folder else "main")
        if checkpoint is None:
            raise InputError(f"weights or config.json are missing from {self.path}")
        return checkpoint

    def _checkpoint(self, step: int | None, name: str) -> Checkpoint | None:
        if self.folder:
            folder = (self.folder / name).resolve()
            files = _local_files(folder)
            identity = digest([file_stamp(folder / file) for file in files])
            return (
                LocalCheckpoint(step, folder.name if step is None else name, identity, str(folder)) if files else None
            )
        listing = hub.model_listing(self.path, name, self._commits.get(name), self.cache)
        sizes = {file: listing["files"][file] for file in _model_files(listing["files"])}
        return HubCheckpoint(step, name, self.path, listing["commit"], sizes) if sizes else None


def _local_files(folder: Path) -> list[str]:
    return _model_files([path.name for path in folder.iterdir() if path.is_file()])


def _model_files(names: Collection[str]) -> list[str]:
    """The config and one whole set of weights, in transformers' order of preference, or nothing."""
    if "config.json" not in names:
        return []
    for stem, ending in (("model", "safetensors"), ("pytorch_model", "bin")):
        if f"{stem}.{ending}" in names:
            return ["config.json", f"{stem}.{ending}"]
        shards = [match for name in sorted(names) if (match := re.fullmatch(rf"{stem}{_SHARD}\.{ending}", name))]
        if f"{stem}.{ending}.index.json" in names and shards and len(shards) >= int(shards[0][1]):
            return ["config.json", f"{stem}.{ending}.index.json", *(shard[0] for shard in shards)]
    return []


def how_to_skip(steps: Sequence[int | None]) -> str:
    return f"To go on without, add 'model.skip=[{','.join(map(str, steps))}]'"


def parse_steps(key: str, value: Any) -> list[int]:
    """A step, FIRST:LAST:EVERY with LAST included, or a list of either."""
    if isinstance(value, list):
        return sorted({step for item in value for step in parse_steps(key, item)})
    match = re.fullmatch(r"(?:step)?(\d+)(?::(\d+):([1-9]\d*))?", str(value))
    if not match:
        raise InputError(f"{key} takes a step, FIRST:LAST:EVERY or a list of them, not {value!r}")
    steps = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
    require(0 < len(steps) <= 100_000, f"{key}={value} names {len(steps):,} steps")
    return list(steps)
