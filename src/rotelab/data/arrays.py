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
    if ids.ndim == 2:
        require(length in (None, ids.shape[1]), f"{path} has sequences of {ids.shape[1]}, not corpus.length={length}")
        return MappedSource(ids, content, path.absolute(), path.stat())
    if length is None:
        return DocumentSource(lambda start, stop: ids[start:stop], np.array([0, len(ids)]), content)
    require(1 <= length <= len(ids), f"corpus.length={length} does not fit the {len(ids):,} ids of {path}")
    cut = ids[: len(ids) // length * length].reshape(-1, length)
    return MappedSource(cut, f"{content}/{length}", path.absolute(), path.stat())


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


def has_npy_header(path: Path) -> bool:
    """Says whether np.save wrote a file, whatever its name."""
    with path.open("rb") as file:
        return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def require_wide_enough(ids: np.ndarray, wrong: str) -> None:
    """Refuses ids that look like the halves of wider ones, whose upper half is all but zero. `wrong` says of what."""
    if ids.size >= FEWEST_TELLING and ids.shape[-1] > 1:
        lower, upper = int(ids[..., ::2].max()), int(ids[..., 1::2].max())
        is_halved = upper < lower and (upper <= 1 or 256 * upper < lower)
        require(not is_halved, f"{wrong}: every second one would be zero or nearly so, as when the real type is wider")


def _open_ids(path: Path, cache: Cache, dtype: str | None) -> tuple[np.ndarray, str]:
    """Maps a file's ids, and returns them with a digest."""
    require(path.is_file(), f"{path} is not a file")
    require(path.stat().st_size, f"{path} is empty")
    if has_npy_header(path):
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
    require_wide_enough(first, wrong)
    return ids
