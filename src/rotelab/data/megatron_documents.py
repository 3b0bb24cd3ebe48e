"""The documents of a Megatron pair, on this disk, the Hub or a web server. Only their lengths are read whole."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rotelab.data.megatron import HEADER, LENGTH, Layout, open_pair, prefix_of, read_header, shards_of, stream_layout
from rotelab.data.sequences import SequenceSource
from rotelab.data.spans import Span, SpanSource, is_url
from rotelab.errors import InputError, require
from rotelab.progress import progress
from rotelab.storage import hub
from rotelab.storage.cache import Cache, digest
from rotelab.storage.limits import require_disk
lazy from rotelab.data.remote import FetchedSource, HubFiles, WebFiles, only_index

HUB_PREFIX = "hf://datasets/"
STRIDE = 1024  # Documents between those whose start is kept. All the Pile's starts would take 1.7 GB.
REQUEST_BYTES = 1 << 25


@dataclass(frozen=True, eq=False)
class Documents:
    """Documents that are stored end to end."""

    count: int
    stream: Layout  # All their tokens, as sequences of one.
    digest: str
    read_lengths: Callable[[], np.ndarray]  # Put off, as it may need a large download.
    serve: Callable[[SpanSource], SequenceSource] = lambda source: source  # Has spans read from where the files are.

    @cached_property
    def lengths(self) -> np.ndarray:
        """The tokens in each document."""
        return np.asarray(self.read_lengths())

    def tokens_in(self, chosen: range) -> int:
        """Returns the tokens in a range of documents."""
        if len(chosen) == self.count:
            return self.stream.shape[0]
        return int(self.lengths[chosen.start : chosen.stop].sum(dtype=np.int64))

    def spans(self, document: int, start: int, stop: int) -> Iterator[Span]:
        """Finds the bytes of a document's tokens from `start` to before `stop`."""
        block, inside = divmod(document, STRIDE)
        first = int(self._starts[block]) + int(self.lengths[document - inside : document].sum(dtype=np.int64))
        return self.stream.spans(first + start, stop - start) if stop > start else iter(())

    @cached_property
    def _starts(self) -> np.ndarray:
        blocks = self.lengths[: self.count // STRIDE * STRIDE].reshape(-1, STRIDE)
        return np.concatenate([[0], np.cumsum(blocks.sum(axis=1, dtype=np.int64))])


def is_remote(path: str) -> bool:
    """Says whether a pair's prefix names files on a server."""
    return is_url(path) or path.startswith("hf://")


def open_documents(path: str, cache: Cache) -> Documents:
    """Opens a pair by its prefix: a local path, a URL, or `hf://datasets/OWNER/NAME/PREFIX`."""
    if not is_remote(path):
        lengths, stream, stamp = open_pair(Path(path).expanduser())
        return Documents(len(lengths), stream, stamp, lambda: lengths)
    prefix = prefix_of(path)
    if is_url(path):
        files = WebFiles(path)
        sizes, content = files.look_up([f"{prefix}.idx", f"{prefix}.bin"], cache)
        return _remote_documents(files, f"{prefix}.idx", sizes, content, cache)
    if not (match := re.fullmatch(rf"{HUB_PREFIX}([^/]+/[^/]+)/?(.*)", prefix)):
        raise InputError(f"a corpus on the Hub is named {HUB_PREFIX}OWNER/NAME/PREFIX, not {path}")
    repo, prefix = match.groups()
    data_set = HubFiles(repo, cache)
    sizes = hub.dataset_sizes(repo, data_set.commit, cache, posixpath.dirname(prefix))
    index = f"{prefix}.idx" if posixpath.basename(prefix) else only_index(repo, sizes)
    return _remote_documents(data_set, index, sizes, digest([repo, data_set.commit, index]), cache)


def _remote_documents(files: WebFiles, index: str, sizes: dict[str, int], content: str, cache: Cache) -> Documents:
    def read(name: str, start: int, stop: int) -> bytes:
        hub.require_online(index)
        with hub.hub_errors(index, files.server):
            return files.read(name, start, stop)

    def header() -> list[Any]:
        count, dtype = read_header(index, sizes, read)
        return [count, dtype.str]

    count, code = cache.remember("revisions", ["header", content], header)
    dtype, shards = np.dtype(code), shards_of(prefix_of(index), sizes)

    def download(folder: Path) -> None:
        end = HEADER.size + LENGTH.itemsize * count
        require_disk(folder, end, f"the list of {count:,} documents")
        with (folder / "lengths").open("wb") as file, progress("Fetching document lengths", end) as advance:
            for start in range(HEADER.size, end, REQUEST_BYTES):
                advance(file.write(read(index, start, min(start + REQUEST_BYTES, end))))
        stream_layout(index, sizes, np.memmap(folder / "lengths", LENGTH, "r"), dtype)

    def read_lengths() -> np.ndarray:
        return np.memmap(cache.folder("orders", ["lengths", content], download) / "lengths", LENGTH, "r")

    stream = Layout((sum(shards.values()) // dtype.itemsize, 1), dtype, shards)
    require(stream.shape[0], f"the .bin files of {index} are empty")
    return Documents(count, stream, content, read_lengths, partial(FetchedSource, files=files, cache=cache))
