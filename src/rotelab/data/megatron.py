"""Megatron's .bin/.idx format, for rows of one length, in one file or cut into shards at any byte."""

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotelab.data.sequences import Sequences
from rotelab.errors import InputError, require
from rotelab.storage.cache import digest, file_stamp

HEADER = struct.Struct("<9sQBQQ")
DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
LENGTHS_AT_ONCE = 1 << 22

Read = Callable[[str, int, int], bytes]  # (file, first byte, byte after the last)


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, int]
    dtype: np.dtype
    shards: dict[str, int]  # Sizes in bytes, in order.

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.dtype.itemsize

    def spans(self, first: int, count: int = 1) -> Iterator[tuple[str, int, int]]:
        """Where a run of rows lies. Offsets are Python integers, since they overflow 32 bits."""
        start, stop = int(first) * self.row_bytes, (int(first) + int(count)) * self.row_bytes
        for name, size in self.shards.items():
            if start < size and stop > 0:
                yield name, max(start, 0), min(stop, size)
            start, stop = start - size, stop - size

    def read(self, read: Read, first: int, count: int = 1) -> np.ndarray:
        content = b"".join(read(*span) for span in self.spans(first, count))
        return np.frombuffer(content, self.dtype).reshape(count, self.shape[1])


def read_layout(index: str, sizes: Mapping[str, int], read: Read, most_lengths: int | None = None) -> Layout:
    """Checks that the index describes rows of one length, and that the files hold exactly those."""
    require(sizes.get(index, 0) >= HEADER.size, f"{index} is missing or cut short")
    magic, version, code, count, _ = HEADER.unpack(read(index, 0, HEADER.size))
    require(magic == b"MMIDIDX\0\0" and version == 1, f"{index} is not a Megatron index")
    require(code in DTYPES, f"{index} has dtype code {code}, which is not a type of token ids")
    require(count, f"{index} lists no rows")
    checked = min(count, most_lengths or count)
    require(sizes[index] >= HEADER.size + 4 * checked, f"{index} is cut short")
    lengths: set[int] = set()
    for start in range(0, checked, LENGTHS_AT_ONCE):
        span = (HEADER.size + 4 * at for at in (start, min(start + LENGTHS_AT_ONCE, checked)))
        block = np.frombuffer(read(index, *span), "<i4")
        lengths |= {int(block.min()), int(block.max())}
        require(
            len(lengths) == 1,
            f"{index} lists documents of unequal lengths ({min(lengths)} to {max(lengths)}), not rows in training "
            "order. Pythia's rows are in EleutherAI/pile-standard-pythia-preshuffled and "
            "EleutherAI/pile-deduped-pythia-preshuffled",
        )
    layout = Layout((count, lengths.pop()), np.dtype(DTYPES[code]), _shards(index.removesuffix(".idx"), sizes))
    held, listed = sum(layout.shards.values()), count * layout.row_bytes
    require(held == listed, f"{index} lists {listed:,} bytes of rows, but its .bin files hold {held:,}")
    return layout


def _shards(prefix: str, sizes: Mapping[str, int]) -> dict[str, int]:
    if (merged := f"{prefix}.bin") in sizes:
        return {merged: sizes[merged]}
    pattern = re.compile(re.escape(prefix) + r"-(\d+)-of-\d+\.bin")
    numbered = sorted((int(match[1]), name) for name in sizes if (match := pattern.fullmatch(name)))
    if not numbered:
        raise InputError(f"there is no {merged}, and no shard of it")
    return {name: sizes[name] for _, name in numbered}


class MegatronSource:
    """`path` is the .idx, the .bin, their common prefix, or a folder that holds one such pair."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            indexes = sorted(path.glob("*.idx"))
            require(len(indexes) == 1, f"{path} must hold one .idx file, but it holds {len(indexes)}")
            path = indexes[0]
        prefix = re.sub(r"(-\d+-of-\d+)?\.(bin|idx)$", "", path.name)
        require((path.parent / f"{prefix}.idx").is_file(), f"{path} is not a .npy, and there is no {prefix}.idx")
        files = sorted(file for file in path.parent.iterdir() if file.name.startswith(prefix) and file.is_file())
        sizes = {str(file): file.stat().st_size for file in files}
        index = str(path.parent / f"{prefix}.idx")
        self.layout = read_layout(index, sizes, _read_file)
        self.shape = self.layout.shape
        # These files can be too large to hash. Scores are keyed by the rows' own content anyway.
        self.digest = digest([file_stamp(Path(name)) for name in (index, *self.layout.shards)])

    def take(self, ids: np.ndarray) -> Sequences:
        rows = np.empty((len(ids), self.shape[1]), self.layout.dtype)
        for at, row in enumerate(ids):
            rows[at] = self.layout.read(_read_file, row)
        return Sequences.from_array(rows)


def _read_file(name: str, start: int, stop: int) -> bytes:
    with Path(name).open("rb") as file:
        file.seek(start)
        return file.read(stop - start)
