"""Files of token ids: .npy arrays, bare ids with no header, and Megatron pairs."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotelab.data.documents import DocumentSource
from rotelab.data.megatron import has_index, open_megatron
from rotelab.data.sequences import ArraySource, Sequences, SequenceSource, blocks_of
from rotelab.errors import InputError, require, require_choice
from rotelab.settings.corpus import MAX_VOCABULARY
from rotelab.storage.cache import Cache

BARE_DTYPES = ("uint8", "uint16", "uint32", "uint64", "int16", "int32", "int64")
IDS_CHECKED = 1 << 16
FEWEST_TELLING = 64  # Ids below which a pattern in them may be an accident.


@dataclass(frozen=True)
class MappedSource(ArraySource):
    """A memory-mapped file, which is refused once it has been written over: its digest would be of other ids."""

    path: Path
    opened: os.stat_result

    def take(self, ids: np.ndarray) -> Sequences:
        with suppress(FileNotFoundError):  # A file that was deleted or replaced stays mapped as it was.
            now = self.path.stat()
            require(
                now.st_ino != self.opened.st_ino or now.st_mtime_ns == self.opened.st_mtime_ns,
                f"{self.path} has changed since the run was opened: open the run again, or run the command again",
            )
        return super().take(ids)


def open_token_file(path: Path, cache: Cache, dtype: str | None = None, length: int | None = None) -> SequenceSource:
    """Opens a .npy, a file of bare ids or a Megatron pair.

    Args:
        path: The file. For Megatron, also the pair's common prefix or its folder.
        cache: Remembers the hashes of large files.
        dtype: The type of bare ids. A file with a header or an index states its own.
        length: Cuts a stream of ids, or Megatron's documents, into sequences of this many tokens.

    Returns:
        The sequences. Megatron documents, cut or not, and a stream with no `length` are a `DocumentSource`,
        whose `is_documents` says that the file is not a training order.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".npy" and (has_index(path) or not path.is_file()):
        return open_megatron(path, length)
    ids, content = _open_ids(path, cache, dtype)
    if ids.ndim == 1 and length is None:
        return DocumentSource(lambda start, stop: ids[start:stop], np.array([0, len(ids)]), content)
    return _as_sequences(path, ids, content, length)


def load_array(path: Path, cache: Cache, dtype: str | None = None, length: int | None = None) -> ArraySource:
    """Opens a .npy of [sequences, length], or cuts a stream of ids into sequences of `length` tokens.

    A stream is a flat .npy, or bare ids of type `dtype`. Its remainder is dropped.
    """
    return _as_sequences(path, *_open_ids(path, cache, dtype), length)


def load_ids(path: Path) -> np.ndarray:
    """Memory-maps a .npy of whole numbers. Pickles are never opened."""
    require(path.is_file(), f"{path} is not a file")
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole .npy array of numbers: {error}") from error
    require(array.dtype.kind in "iu", f"{path} holds {array.dtype} values, but ids are integers")
    return array


def save_array(source: SequenceSource, path: Path) -> None:
    """Writes sequences of one length as a .npy, without holding them all."""
    header = {"descr": source.take(np.arange(1)).tokens.dtype.str, "fortran_order": False, "shape": source.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks_of(source):
            block.array.tofile(file)


def _open_ids(path: Path, cache: Cache, dtype: str | None) -> tuple[np.ndarray, str]:
    """Maps a file's ids, and returns them with a digest."""
    require(path.is_file(), f"{path} is not a file")
    require(path.stat().st_size, f"{path} is empty")
    with path.open("rb") as file:
        has_header = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    if has_header:
        ids = load_ids(path)
        require(ids.ndim in (1, 2) and ids.size, f"{path} has shape {ids.shape}, but it must be [sequences, length]")
        return ids, cache.content_digest(path)
    if dtype is None:
        raise InputError(
            f"{path} has no .npy header, and no Megatron .idx beside it. If it holds bare ids, give their type with "
            "corpus.dtype= (uint16 for nanoGPT, uint32 for OLMo 2) and the tokens in a sequence with corpus.length="
        )
    return _bare_ids(path, dtype), f"{cache.content_digest(path)}/{dtype}"


def _bare_ids(path: Path, dtype: str) -> np.ndarray:
    """Maps little-endian ids, and refuses a type that they plainly do not have."""
    require_choice("corpus.dtype", dtype, BARE_DTYPES)
    stored, size = np.dtype(dtype).newbyteorder("<"), path.stat().st_size
    wrong = f"{path} does not hold ids of corpus.dtype={dtype}"
    require(size % stored.itemsize == 0, f"{wrong}: its {size:,} bytes are not a whole number of them")
    ids = np.memmap(path, stored, mode="r")
    first = ids[:IDS_CHECKED]
    low, high = int(first.min()), int(first.max())
    require(low >= 0 and high < MAX_VOCABULARY, f"{wrong}: they would run from {low:,} to {high:,}")
    if len(first) >= FEWEST_TELLING:
        # The upper half of a wider id is all but zero.
        halved = int(first[1::2].max()) * 256 < int(first[::2].max())
        require(not halved, f"{wrong}: every second one would be zero or nearly so, as when the real type is wider")
    return ids


def _as_sequences(path: Path, ids: np.ndarray, content: str, length: int | None) -> ArraySource:
    if ids.ndim == 2:
        require(length in (None, ids.shape[1]), f"{path} has sequences of {ids.shape[1]}, not corpus.length={length}")
        return MappedSource(ids, content, path.absolute(), path.stat())
    if length is None:
        raise InputError(f"{path} is one stream of ids, not [sequences, length]: cut it with corpus.length=")
    require(1 <= length <= len(ids), f"corpus.length={length} does not fit the {len(ids):,} ids of {path}")
    cut = ids[: len(ids) // length * length].reshape(-1, length)
    return MappedSource(cut, f"{content}/{length}", path.absolute(), path.stat())
