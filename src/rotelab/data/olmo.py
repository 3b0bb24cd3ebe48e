"""The order of OLMo's trainers. The listed files are cut into sequences, which are shuffled anew for each epoch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rotelab.data.arrays import has_npy_header, require_wide_enough
from rotelab.data.sequences import Sequences, SequenceSource
from rotelab.data.spans import Span, SpanSource, is_url
from rotelab.errors import require
from rotelab.progress import progress
from rotelab.storage.cache import Cache, digest, file_stamp
from rotelab.storage.limits import require_disk, require_memory
lazy from rotelab.data.remote import FetchedSource, WebFiles

FIRST_EPOCH = {"olmo": 0, "olmo-core": 1}  # It is added to the seed.


@dataclass(frozen=True)
class OlmoSettings:
    """All that decides the order, from the keys and the run's config."""

    files: list[str]
    labels: list[str]  # Each file's source.
    flavor: str
    seed: int
    length: int
    batch_size: int
    dtype: str
    group: int
    instance_filter: dict[str, int] | None


class OlmoSequences:
    """The files' sequences by their position in the order. One that the filter silenced has no targets."""

    def __init__(self, settings: OlmoSettings, cache: Cache, last_step: int | None) -> None:
        self.settings, self.cache, dtype = settings, cache, np.dtype(settings.dtype).newbyteorder("<")
        self.sequence_bytes, files = settings.length * dtype.itemsize, settings.files
        if is_url(files[0]):
            sizes, content = (server := WebFiles(files[0])).look_up(files, cache)
        else:
            for name in files:
                require(Path(name).is_file(), f"there is no token file {name}. corpus.path= says where the files are")
                require(
                    not has_npy_header(Path(name)),
                    f"{name} has the header that np.save writes, but OLMo's token files are bare ids, whatever their "
                    "ending: give the files that it was trained on, or write them with ndarray.tofile",
                )
            sizes = {name: Path(name).stat().st_size for name in files}
            content = digest([file_stamp(Path(name)) for name in sizes])
        for name, size in sizes.items():
            require(
                size % dtype.itemsize == 0, f"{name} has {size:,} bytes, which is not whole ids of {settings.dtype}"
            )
        counts = [sizes[name] // (self.sequence_bytes * settings.group) * settings.group for name in files]
        self.firsts, self.count = np.cumsum([0, *counts]), sum(counts)
        self.epoch_steps = self.count // settings.batch_size
        require(self.epoch_steps, f"the files hold {self.count:,} sequences, which is less than one batch")
        epochs = max(1, -(-(last_step or 0) // self.epoch_steps))
        self.shape = epochs * self.epoch_steps * settings.batch_size, settings.length
        self.content, self.digest = content, digest([content, vars(settings)])
        source = SpanSource(self.shape, dtype, self.digest, self._locate)
        self.source: SequenceSource = source
        if is_url(files[0]):
            self.source = fetched = FetchedSource(source, server, cache)
            self.download_bytes = fetched.download_bytes

    def take(self, ids: np.ndarray) -> Sequences:
        sequences, limits = self.source.take(ids), self.settings.instance_filter
        if len(ids) > 1:  # One sequence may be all filler.
            require_wide_enough(sequences.array, f"the token files do not hold ids of {self.settings.dtype}")
        if not limits or not (silenced := is_repetitive(sequences.array, **limits)).any():
            return sequences
        return replace(sequences, mask=np.repeat(~silenced, self.shape[1]))

    def columns(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the source of each of these sequences."""
        return {"source": np.array(self.settings.labels)[self._places(ids)[0]]}

    def _locate(self, ids: np.ndarray) -> Iterator[list[Span]]:
        for file, inside in np.transpose(self._places(ids)).tolist():
            yield [(self.settings.files[file], inside * self.sequence_bytes, (inside + 1) * self.sequence_bytes)]

    def _places(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The file of the sequence at each position, and its number within that file."""
        settings, numbers = self.settings, np.empty(len(ids), np.int64)
        epochs, positions = np.divmod(ids, self.epoch_steps * settings.batch_size)
        for epoch in np.unique(epochs).tolist():
            seed = settings.seed + FIRST_EPOCH[settings.flavor] + epoch
            groups, inside = np.divmod(positions[epochs == epoch], settings.group)
            shuffle = cached_permutation(self.count // settings.group, seed, self.cache)
            numbers[epochs == epoch] = shuffle[groups].astype(np.int64) * settings.group + inside
        files = np.searchsorted(self.firsts, numbers, "right") - 1
        return files, numbers - self.firsts[files]


def cached_permutation(count: int, seed: int, cache: Cache) -> np.ndarray:
    """Returns the trainers' shuffle of so many sequences, memory-mapped from the cache."""

    def build(folder: Path) -> None:
        require(
            _permutation(10, 6198).tolist() == [2, 4, 7, 3, 8, 9, 0, 6, 1, 5],
            f"NumPy {np.__version__} shuffles in another way than OLMo's trainers did: install NumPy 2.4",
        )
        what = f"an order of {count:,} sequences"
        require(count < 1 << 32, f"{what} is more than OLMo's trainers can make: check corpus.length")
        require_memory(4 * count, what, "build it once on a larger machine, with the same cache=")
        require_disk(folder, 4 * count, what)
        with progress("Rebuilding the order", None):
            np.save(folder / "shuffle.npy", _permutation(count, seed))

    return np.load(cache.folder("orders", ["permutation", count, seed], build) / "shuffle.npy", mmap_mode="r")


def _permutation(count: int, seed: int) -> np.ndarray:
    numbers = np.arange(count, dtype=np.uint32)
    np.random.Generator(np.random.PCG64(seed)).shuffle(numbers)
    return numbers


def is_repetitive(
    tokens: np.ndarray, repetition_min_period: int, repetition_max_period: int, repetition_max_count: int
) -> np.ndarray:
    """Says of each sequence whether the instance filter silences it, for a short pattern that repeats many times."""
    silenced = np.zeros(len(tokens), bool)
    for period in range(repetition_min_period, repetition_max_period + 1):
        stretch = b"\1" * (period * (max(repetition_max_count, 3) - 1))
        silenced |= np.array([stretch in (ids[period:] == ids[:-period]).tobytes() for ids in tokens], bool)
    return silenced
