"""A suffix index over token ids: how often a passage occurs, and where."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
lazy from pydivsufsort.dll import libdivsufsort

from rotelab.data.sequences import as_array, as_ids
from rotelab.errors import InputError, require
from rotelab.indexing.bisection import equal_ranges, leading_bytes
from rotelab.progress import progress
from rotelab.storage.cache import read_json, write_json
from rotelab.storage.claims import Claim, claim
from rotelab.storage.limits import require_memory

FORMAT = 2  # Format 1 differs only in taking 8 bytes for each place among the suffixes.
BOUNDARY = -1
BLOCK_TOKENS = 1 << 18
SHARD_TOKENS = 1 << 25
SMALLEST_SHARD = 1 << 18  # Down to this size, a corpus is shared out so that every worker has a shard.
WORKERS = min(4, os.cpu_count() or 1)  # Each needs some 20 bytes per token of its shard.
FILES = ("index.json", "text.bin", "ends.npy", "shard[0-9]*.npy")
BYTES_PER_TOKEN = 6  # Its id and its place among the suffixes.
REACH = 1024  # How far past its end a shard's suffixes are sorted. Longer queries are checked one by one.

Blocks = Callable[[], Iterable[np.ndarray]]  # The corpus in pieces, with BOUNDARY after each document.


@dataclass(frozen=True, eq=False, repr=False)
class SuffixIndex:
    """Matches are by token, may overlap (7 7 occurs three times in 7 7 7 7), and never span two documents.

    `text` holds each id plus one, so that 0 can end a document, and is big-endian, so that n-grams
    compare as byte strings do. A shard sorts the suffixes that start in one stretch of it. No document
    has to fit a shard, and a count is the sum of the shards' counts.
    """

    text: np.ndarray
    shards: list[np.ndarray]
    ends: np.ndarray  # The position of each document's boundary.
    about: dict[str, Any] = field(default_factory=dict)  # Whatever its maker wants kept with it.

    @classmethod
    def build(
        cls, documents: Iterable[Any], folder: str | Path | None = None, shard_tokens: int = SHARD_TOKENS
    ) -> SuffixIndex:
        """Builds an index of arrays of ids. With a `folder`, it is written there as it is built, and memory-mapped."""
        checked = [as_ids(document) for document in documents]
        require(all(not len(ids) or ids.min() >= 0 for ids in checked), "token ids cannot be negative")
        if folder is None:
            require_memory(BYTES_PER_TOKEN * sum(map(len, checked)), "the index", "give a folder to build it in")

        def blocks() -> Iterator[np.ndarray]:
            boundary, size = np.array([BOUNDARY]), 0
            held: list[np.ndarray] = []
            for ids in checked:
                for start in range(0, len(ids) + 1, BLOCK_TOKENS):
                    held.append(ids[start : start + BLOCK_TOKENS])
                    if (size := size + len(held[-1])) >= BLOCK_TOKENS:
                        yield np.concatenate(held, dtype=np.int64, casting="unsafe")
                        held, size = [], 0
                held.append(boundary)
            if held:
                yield np.concatenate(held, dtype=np.int64, casting="unsafe")

        return cls.from_blocks(blocks, None if folder is None else Path(folder), shard_tokens)

    @classmethod
    def from_blocks(
        cls, blocks: Blocks, folder: Path | None, shard_tokens: int = SHARD_TOKENS, about: dict[str, Any] | None = None
    ) -> SuffixIndex:
        """Builds an index of a corpus that is read in pieces. No file in `folder` is overwritten but its own."""
        require(1 <= shard_tokens <= 1 << 28, f"shard_tokens must be from 1 to 2^28, not {shard_tokens}")
        if folder is None:
            return cls._sorted(blocks, None, shard_tokens, about)

        def check(claimed: Claim) -> None:
            require(not (folder / "index.json").exists(), f"{folder} already holds an index")
            claimed.require_free(FILES)

        with claim(folder, check, finished_by="index.json") as claimed:
            cls._sorted(blocks, claimed.scratch, shard_tokens, about)
            files = sorted(claimed.scratch.iterdir(), key=lambda path: path.name == "index.json")
            claimed.publish({path.name: path.rename for path in files})
        return cls.load(folder)

    @classmethod
    def _sorted(
        cls, blocks: Blocks, folder: Path | None, shard_tokens: int, about: dict[str, Any] | None
    ) -> SuffixIndex:
        text, ends = _write_text(blocks, folder)
        size = len(text) - REACH
        # Small shards sort faster, as they stay in the processor's cache, but each adds to every count.
        rounds = max(2 if size > WORKERS << 22 else 1, -(-size // (shard_tokens * WORKERS)))
        shard_tokens = min(shard_tokens, max(SMALLEST_SHARD, -(-size // (rounds * WORKERS))))

        def sort(start: int) -> Any:
            suffixes = _sort_suffixes(text[start : start + shard_tokens + REACH], min(shard_tokens, size - start))
            advance(len(suffixes))
            return np.save(folder / f"shard{start // shard_tokens}.npy", suffixes) if folder else suffixes

        with progress("Indexing", size) as advance, ThreadPoolExecutor(WORKERS) as pool:
            shards = list(pool.map(sort, range(0, size, shard_tokens)))
        if folder is None:
            return cls(text, shards, ends, about or {})
        np.save(folder / "ends.npy", ends)
        layout = {"format": FORMAT, "dtype": text.dtype.str, "shards": len(shards), "about": about or {}}
        write_json(folder / "index.json", layout)
        return cls.load(folder)

    @classmethod
    def load(cls, folder: str | Path) -> SuffixIndex:
        """Opens an index that was built in a folder, without reading it into memory."""
        folder = Path(folder)
        require((folder / "index.json").is_file(), f"{folder} holds no index: make one with `rotelab index`")
        layout = read_json(folder / "index.json")
        require(layout["format"] <= FORMAT, f"the index in {folder} was made by a later rotelab: upgrade")
        try:
            text = np.memmap(folder / "text.bin", layout["dtype"], mode="r")
            shards = [np.load(folder / f"shard{number}.npy", mmap_mode="r") for number in range(layout["shards"])]
            ends = np.load(folder / "ends.npy", mmap_mode="r")
        except (ValueError, EOFError, FileNotFoundError) as error:
            raise InputError(f"the index in {folder} is damaged: {error}") from error
        require(sum(map(len, shards)) + REACH == len(text), f"the index in {folder} is damaged: its sizes disagree")
        return cls(np.asarray(text), [np.asarray(shard) for shard in shards], np.asarray(ends), layout["about"])

    @property
    def tokens(self) -> int:
        """The number of tokens in all documents."""
        return len(self.text) - REACH - len(self.ends)

    @property
    def starts(self) -> np.ndarray:
        """The position of each document's first token."""
        return np.concatenate([[0], self.ends + 1])[:-1]

    def count(self, ids: Any) -> int:
        """Counts the occurrences of one sequence of ids."""
        return int(self.count_many(as_ids(ids)[None])[0])

    def count_many(self, rows: Any) -> np.ndarray:
        """Counts the occurrences of each sequence. They may differ in length."""
        if isinstance(rows, list | tuple) and len(set(lengths := [len(row) for row in rows])) != 1:
            counts = np.zeros(len(rows), np.int64)
            for length in set(lengths):
                alike = np.flatnonzero(np.equal(lengths, length))
                counts[alike] = self.count_many([rows[at] for at in alike])
            return counts
        rows = as_array(rows)
        if rows.shape[1] > REACH:
            return np.array([len(self.positions(row)) for row in rows], np.int64)
        return sum((last - first for _, _, first, last in self._ranges(rows)), np.zeros(len(rows), np.int64))

    def positions(self, ids: Any) -> np.ndarray:
        """Where each occurrence starts in `text`, ascending."""
        ids = as_ids(ids)
        ranges = self._ranges(ids[None, :REACH])
        by_shard = [np.int64(start) + shard[first[0] : last[0]] for start, shard, first, last in ranges]
        starts = np.sort(np.concatenate([np.empty(0, np.int64), *by_shard]))
        if len(ids) <= REACH:
            return starts
        whole = [ids.min() >= 0 and np.array_equal(self.text[at : at + len(ids)], ids + np.int64(1)) for at in starts]
        return starts[np.array(whole, bool)]

    def locate(self, ids: Any) -> np.ndarray:
        """A row for each occurrence: its document and its offset there, both from 0."""
        return np.column_stack(self.place(self.positions(ids)))

    def place(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The document of each position in `text`, and its offset there."""
        document = np.searchsorted(self.ends, positions)
        return document, positions - np.where(document > 0, self.ends[document - 1] + 1, 0)

    def windows(self, positions: np.ndarray, length: int) -> np.ndarray:
        """The ids from each position on, with BOUNDARY where a document ends."""
        return self.text.take(positions[:, None] + np.arange(length), mode="clip").astype(np.int64) - 1

    def _ranges(self, sequences: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """For each shard, its start and the range of its suffixes that begin with each query."""
        require(sequences.shape[1], "a query needs at least one token")
        symbols = sequences.astype(self.text.dtype, order="C")
        symbols += 1
        # An id that the text's type cannot hold occurs nowhere, and must not wrap round to one that does.
        limit, possible = np.iinfo(symbols.dtype).max, np.arange(len(sequences))
        if sequences.size and (sequences.min() < 0 or sequences.max() >= limit):
            possible = np.flatnonzero((sequences.min(axis=1) >= 0) & (sequences.max(axis=1) < limit))
        queries = symbols.view(f"S{symbols.itemsize * sequences.shape[1]}")[:, 0]
        # In order, one search finds in the processor's cache most of what the last one read.
        order = possible[np.argsort(leading_bytes(queries[possible]))]
        queries = queries[order]

        def search(start: int, shard: np.ndarray) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
            first, last = np.zeros((2, len(sequences)), np.int64)
            first[order], last[order] = equal_ranges(self.text[start:], shard, queries)
            return start, shard, first, last

        starts = accumulate(map(len, self.shards), initial=0)
        with ThreadPoolExecutor(WORKERS) as pool:
            yield from (pool.map if len(sequences) > 1000 else map)(search, starts, self.shards)


def _write_text(blocks: Blocks, folder: Path | None) -> tuple[np.ndarray, np.ndarray]:
    largest = max((int(block.max()) for block in blocks() if len(block)), default=0)
    require(largest < (1 << 32) - 1, f"token id {largest} is past the limit of 2^32 - 2")
    dtype = np.dtype(">u2" if largest < (1 << 16) - 1 else ">u4")
    ends, written = [np.empty(0, np.int64)], 0
    with (folder / "text.bin").open("wb") if folder else io.BytesIO() as file:
        for block in blocks():
            file.write((block + 1).astype(dtype).data)
            ends.append(written + np.flatnonzero(block == BOUNDARY))
            written += len(block)
        file.write(bytes(REACH * dtype.itemsize))
        content = file.getvalue() if isinstance(file, io.BytesIO) else b""
    text = np.memmap(folder / "text.bin", dtype, mode="r") if folder else np.frombuffer(content, dtype)
    return np.asarray(text), np.concatenate(ends)


def _sort_suffixes(text: np.ndarray, count: int) -> np.ndarray:
    """Sorts the first `count` suffixes. libdivsufsort sorts bytes, so those that start in a token are dropped."""
    # Called directly, so that it works in NumPy's arrays: their huge pages speed up its scattered reads.
    content = text.view(np.uint8).copy()
    by_byte = np.empty(len(content), np.int32)
    if libdivsufsort.divsufsort(content.ctypes, by_byte.ctypes, len(content)):
        raise MemoryError
    suffixes, done = np.empty(count, np.uint32), 0
    for block in np.array_split(by_byte, len(by_byte) // (1 << 18) + 1):
        kept = block.compress((block & (text.itemsize - 1) == 0) & (block < count * text.itemsize))
        suffixes[done : done + len(kept)] = kept >> (text.itemsize // 2)
        done += len(kept)
    return suffixes
