"""Token ids in .npy files."""

from pathlib import Path

import numpy as np

from rotelab.data.sequences import ArraySource, SequenceSource, blocks_of
from rotelab.errors import InputError, require
from rotelab.storage.cache import Cache


def load_ids(path: Path) -> np.ndarray:
    """Memory-maps a .npy of whole numbers. Pickles are never opened."""
    require(path.is_file(), f"{path} is not a file")
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole .npy array of numbers: {error}") from error
    require(array.dtype.kind in "iu", f"{path} holds {array.dtype} values, but ids are integers")
    return array


def load_array(path: Path, cache: Cache) -> ArraySource:
    """Opens a .npy of [sequences, length]."""
    array = load_ids(path)
    require(array.ndim == 2 and array.size, f"{path} has shape {array.shape}, but it must be [sequences, length]")
    return ArraySource(array, cache.content_digest(path))


def save_array(source: SequenceSource, path: Path) -> None:
    """Writes sequences of one length as a .npy, without holding them all."""
    header = {"descr": source.take(np.arange(1)).tokens.dtype.str, "fortran_order": False, "shape": source.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks_of(source):
            block.array.tofile(file)
