"""Megatron's .bin/.idx format, in one file or cut into shards at any byte."""

import glob
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotelab.data.documents import DocumentSource
from rotelab.data.sequences import SequenceSource
from rotelab.data.spans import Read, Span, SpanSource, read_file, read_spans
from rotelab.errors import InputError, require
from rotelab.storage.cache import digest, file_stamp

HEADER = struct.Struct("<9sQBQQ")
DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
LENGTH = np.dtype("<i4")


@dataclass(frozen=True)
class Layout:
    """Where sequences of one length lie in the .bin files."""

    shape: tuple[int, int]
    dtype: np.dtype
    shards: dict[str, int]  # Sizes in bytes, in order.

    @property
    def sequence_bytes(self) -> int:
        """The size of one sequence."""
        return self.shape[1] * self.dtype.itemsize

    def spans(self, first: int, count: int = 1) -> Iterator[Span]:
        """Finds the bytes of adjacent sequences. Offsets are Python integers, since they overflow 32 bits."""
        start, stop = int(first) * self.sequence_bytes, (int(first) + int(count)) * self.sequence_bytes
        for name, size in self.shards.items():
            if start < size and stop > 0:
                yield name, max(start, 0), min(stop, size)
            start, stop = start - size, stop - size

    def read(self, read: Read, first: int, count: int = 1) -> np.ndarray:
        """Reads adjacent sequences, as [count, length]."""
        return read_spans(read, self.spans(first, count), self.dtype).reshape(count, self.shape[1])

    def source(self, content: str) -> SpanSource:
        """Returns the sequences as a source with the digest `content`."""
        return SpanSource(self.shape, self.dtype, content, lambda ids: (list(self.spans(first)) for first in ids))


def open_megatron(path: Path, length: int | None = None) -> SequenceSource:
    """Opens a local pair, given its .idx, its .bin, their common prefix, or a folder that holds only that pair.

    Sequences of one length are read as they are. Documents of unequal length give a `DocumentSource`, which
    is joined and cut if there is a `length`.
    """
    lengths, stream, stamp = open_pair(path)
    if lengths.min() == (longest := int(lengths.max())) and length in (None, longest):
        return Layout((len(lengths), longest), stream.dtype, stream.shards).source(stamp)
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    documents = DocumentSource(lambda start, stop: stream.read(read_file, start, stop - start)[:, 0], offsets, stamp)
    return documents if length is None else documents.packed(length)


def open_pair(path: Path) -> tuple[np.ndarray, Layout, str]:
    """Returns a local pair's lengths, its tokens laid out as sequences of one, and a digest."""
    index = _index_of(path)
    require(index.is_file(), f"{path} is not a file of token ids, and there is no {index.name}")
    files = sorted(file for file in index.parent.iterdir() if file.name.startswith(index.stem) and file.is_file())
    sizes = {str(file): file.stat().st_size for file in files}
    count, dtype = read_header(str(index), sizes, read_file)
    lengths = np.memmap(index, LENGTH, "r", HEADER.size, (count,))
    stream = stream_layout(str(index), sizes, lengths, dtype)
    # These files can be too large to hash. Scores are keyed by the sequences' own content anyway.
    return lengths, stream, digest([file_stamp(Path(name)) for name in (str(index), *stream.shards)])


def stream_layout(index: str, sizes: Mapping[str, int], lengths: np.ndarray, dtype: np.dtype) -> Layout:
    """Lays out all tokens as sequences of one, and checks that the .bin files hold just what the lengths add up to."""
    shortest, total = int(lengths.min()), int(lengths.sum(dtype=np.int64))
    if shortest < 0 or not total:
        raise InputError(f"{index} lists lengths of {shortest} to {lengths.max()} tokens")
    return checked_layout(index, sizes, (total, 1), dtype)


def prefix_of(name: str) -> str:
    """Returns a pair's prefix, given that or the name of one of its files."""
    return re.sub(r"(-\d+-of-\d+)?\.(bin|idx)$", "", name)


def has_index(path: Path) -> bool:
    """Says whether `path` names a local Megatron pair."""
    return _index_of(path).is_file()


def index_maps_beside(path: Path) -> list[Path]:
    """Lists the index maps that training saved for a Megatron pair. Any shows that it was not read in file order.

    GPT-NeoX writes them beside the pair. Megatron-LM names them by a hash, and writes them under
    `PREFIX/cache/` or `index-cache/` unless told otherwise, with a description that names the pair.
    """
    index = _index_of(Path(path).expanduser())
    if not index.is_file():
        return []
    folder, prefix = index.parent, glob.escape(index.stem)
    maps = [*folder.glob(f"{prefix}_*indexmap_*_idx.npy"), *folder.glob(f"{prefix}/cache/**/*_index.npy")]
    for pattern in ("*-GPTDataset-*_index.npy", "*/*-GPTDataset-*_index.npy", "index-cache/*_idx.npy"):
        maps += [file for file in folder.glob(pattern) if not _describes_another(file, index.stem)]
    return sorted(set(maps))


def read_header(index: str, sizes: Mapping[str, int], read: Read) -> tuple[int, np.dtype]:
    """Reads how many sequences an .idx lists, and the type of their ids."""
    require(sizes.get(index, 0) >= HEADER.size, f"{index} is missing or cut short")
    magic, version, code, count, _ = HEADER.unpack(read(index, 0, HEADER.size))
    require(magic == b"MMIDIDX\0\0" and version == 1, f"{index} is not a Megatron index")
    require(code in DTYPES, f"{index} has dtype code {code}, which is not a type of token ids")
    require(count, f"{index} lists no sequences")
    require(sizes[index] >= HEADER.size + LENGTH.itemsize * count, f"{index} is cut short")
    return count, np.dtype(DTYPES[code])


def read_layout(index: str, sizes: Mapping[str, int], read: Read, most_lengths: int) -> Layout:
    """Reads the layout of sequences of one length, from only the first `most_lengths` entries of their .idx."""
    count, dtype = read_header(index, sizes, read)
    lengths = np.frombuffer(read(index, HEADER.size, HEADER.size + LENGTH.itemsize * min(count, most_lengths)), LENGTH)
    require(
        lengths.min() == lengths.max(),
        f"{index} lists documents of unequal lengths ({lengths.min()} to {lengths.max()}), "
        "not sequences in training order",
    )
    return checked_layout(index, sizes, (count, int(lengths[0])), dtype)


def checked_layout(index: str, sizes: Mapping[str, int], shape: tuple[int, int], dtype: np.dtype) -> Layout:
    """Finds the .bin files of an .idx, and checks that they hold exactly `shape` ids."""
    layout = Layout(shape, dtype, shards_of(index.removesuffix(".idx"), sizes))
    held, listed = sum(layout.shards.values()), shape[0] * layout.sequence_bytes
    require(held == listed, f"{index} lists {listed:,} bytes of tokens, but its .bin files hold {held:,}")
    return layout


def _index_of(path: Path) -> Path:
    """Where the pair's .idx would be. Megatron-LM makes a folder named as the prefix, so the prefix comes first."""
    index = path.parent / f"{prefix_of(path.name)}.idx"
    if index.is_file() or not path.is_dir():
        return index
    indexes = sorted(path.glob("*.idx"))
    require(len(indexes) < 2, f"{path} must hold one .idx file, but it holds {len(indexes)}")
    return indexes[0] if indexes else path / "*.idx"


def _describes_another(index_map: Path, prefix: str) -> bool:
    """Whether a Megatron-LM map has a description, and it does not name this pair."""
    description = index_map.with_name(re.sub(r"\w+_index\.npy$", "description.txt", index_map.name))
    return description != index_map and description.is_file() and prefix.encode() not in description.read_bytes()


def shards_of(prefix: str, sizes: Mapping[str, int]) -> dict[str, int]:
    """Returns the size of a pair's .bin, or of each of its shards in order."""
    if (merged := f"{prefix}.bin") in sizes:
        return {merged: sizes[merged]}
    pattern = re.compile(re.escape(prefix) + r"-(\d+)-of-\d+\.bin")
    numbered = sorted((int(match[1]), name) for name in sizes if (match := pattern.fullmatch(name)))
    if not numbered:
        raise InputError(f"there is no {merged}, and no shard of it")
    return {name: sizes[name] for _, name in numbered}
