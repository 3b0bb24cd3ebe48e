"""A folder of results keyed by what they were computed from. Jobs share it with nothing but file locks."""

import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
from filelock import BaseFileLock, FileLock

from rotelab.errors import InputError

FORMAT = 1
MANIFEST = "manifest.json"
KINDS = {
    "corpora": "tokenised text",
    "runs": "toy runs and their checkpoints",
    "scores": "scores and results of extraction",
    "indexes": "suffix indexes",
    "rows": "sequences read from a server",
    "orders": "rebuilt orders of pre-training runs",
    "downloads": "checkpoints in use, or left by a killed job",
    "tokenizers": "converted tokenizers",
    "influence": "influence estimates",
    "weights": "fingerprints of checkpoints",
    "precisions": "probes of faster precisions",
    "revisions": "listings of Hub revisions",
    "digests": "hashes of large files",
}


def digest(value: Any) -> str:
    """Returns a hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    """Returns a hash of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def file_stamp(path: Path) -> list[str | int]:
    """Returns something that changes whenever the file does. Unlike its mtime, its ctime cannot be set back."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a name to write a file or folder under. It becomes `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        if path.is_dir():
            shutil.rmtree(path)
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Writes a JSON file, whole or not at all."""
    with atomic(path) as draft:
        draft.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    """Reads a JSON file, and names it if it is damaged."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged, or is not JSON: {error}") from error


@dataclass(frozen=True)
class Cache:
    """The cache folder, with a subfolder for each kind of entry."""

    root: Path

    @classmethod
    def at(cls, folder: str | Path | None) -> Cache:
        """Opens this folder, or else the user's default one."""
        return cls(Path(folder or platformdirs.user_cache_dir("rotelab")).expanduser().resolve())

    def path(self, kind: str, key: Any) -> Path:
        """Returns where an entry belongs."""
        assert kind in KINDS
        return self.root / f"v{FORMAT}" / kind / digest(key)

    def entries(self, kind: str) -> list[Path]:
        """Lists the entries of a kind: only those named as ours, since `cache=` may hold other things too."""
        paths = self.root.glob(f"v{FORMAT}/{kind}/*")
        return sorted(path for path in paths if re.fullmatch(r"[0-9a-f]{32}(\.json)?", path.name))

    def lock(self, kind: str, key: Any) -> BaseFileLock:
        """Returns an entry's lock. One thread may take it and another release it."""
        return FileLock(self.path(kind, key).with_suffix(".lock"), thread_local=False)

    def recall(self, kind: str, key: Any) -> Any:
        """Returns a stored value, or None if nothing whole is stored."""
        path = self.path(kind, key).with_suffix(".json")
        try:
            stored = read_json(path)
            return stored["value"] if stored["digest"] == digest(stored["value"]) else None
        except FileNotFoundError, InputError, KeyError, TypeError:
            return None

    def store(self, kind: str, key: Any, value: Any) -> None:
        """Stores a small value."""
        write_json(self.path(kind, key).with_suffix(".json"), {"value": value, "digest": digest(value)})

    def remember(self, kind: str, key: Any, compute: Callable[[], Any]) -> Any:
        """Returns a small value, which only one job computes."""
        with self.lock(kind, key):
            value = self.recall(kind, key)
            if value is None:
                value = compute()
                self.store(kind, key, value)
        return value

    def content_digest(self, path: Path) -> str:
        """Returns a hash of a file's contents. A large file is read again only after it has changed."""
        if path.stat().st_size < 1 << 24:
            return file_digest(path)
        return self.remember("digests", file_stamp(path), lambda: file_digest(path))

    def folder(self, kind: str, key: Any, fill: Callable[[Path], None], *, resumable: bool = False) -> Path:
        """Returns a folder, which only one job fills. A `resumable` fill is handed what a killed one left."""
        path = self.path(kind, key)
        with self.lock(kind, key):
            if (path / MANIFEST).exists():
                if read_json(path / MANIFEST) != self._manifest(path):
                    raise InputError(f"the cache entry {path} is damaged: delete it, and it will be made again")
                return path
            if not resumable:
                shutil.rmtree(path, ignore_errors=True)
            path.mkdir(exist_ok=True)
            fill(path)
            write_json(path / MANIFEST, self._manifest(path))
        return path

    def _manifest(self, folder: Path) -> dict[str, str]:
        files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
        return {path.relative_to(folder).as_posix(): self.content_digest(path) for path in files}
