"""The three index maps by which Megatron-LM and GPT-NeoX turn documents into an order of sequences.

The documents are listed once for each epoch, shuffled and joined. Sequence s is the `length` + 1 tokens from
token s times `length` of that stream. The sequences are then shuffled, by the same generator.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache as once
from pathlib import Path

import numpy as np

from rotelab.data.megatron_documents import Documents
from rotelab.data.sequences import SequenceSource
from rotelab.data.spans import Span, SpanSource
from rotelab.errors import require
from rotelab.progress import progress
from rotelab.storage.cache import Cache, digest
from rotelab.storage.limits import require_disk, require_memory

NAMES = ("document_index", "sample_index", "shuffle_index")
BLOCK = 1 << 22  # Documents, or sequences, that are handled at a time.
LAST_EPOCH_SHARE = 0.8  # Megatron-LM shuffles the last epoch apart if training needs less of it than this.


@dataclass(frozen=True)
class IndexMaps:
    """One corpus's maps, perhaps memory-mapped."""

    documents: np.ndarray  # Their numbers, in the order of the stream.
    starts: np.ndarray  # For each sequence and one more: a place in `documents`, and a token of that document.
    shuffle: np.ndarray  # The sequence at each position of the order.

    def spans(self, position: int, documents: Documents) -> list[Span]:
        """Finds the bytes of the sequence at this position of the order."""
        sequence = int(self.shuffle[position])
        (first, start), (last, end) = self.starts[sequence : sequence + 2].tolist()
        spans: list[Span] = []
        for place, document in enumerate(self.documents[first : last + 1].tolist(), first):
            stop = end + 1 if place == last else int(documents.lengths[document])
            spans += documents.spans(document, start if place == first else 0, stop)
        return spans


@dataclass(frozen=True)
class Stream:
    """What is shuffled: a range of documents with so many tokens, repeated for so many epochs."""

    documents: range
    tokens: int  # In one epoch.
    epochs: int
    length: int
    last_apart: bool = False  # The last epoch is shuffled by itself, and comes after the others.

    @classmethod
    def for_samples(cls, documents: range, tokens: int, length: int, samples: int, flavor: str) -> Stream:
        """Returns the stream that a trainer makes when it is asked for so many sequences."""
        require(tokens > 1, f"the {len(documents):,} training documents hold {tokens} tokens")
        epochs = -(-(samples * length + 1) // tokens)
        from_last = samples - ((epochs - 1) * tokens - 1) // length
        is_short = epochs > 1 and from_last < int(LAST_EPOCH_SHARE * ((tokens - 1) // length))
        return cls(documents, tokens, epochs, length, is_short and flavor == "megatron")

    @property
    def count(self) -> int:
        """The sequences in the order, which runs to the end of the last epoch."""
        return (self.epochs * self.tokens - 1) // self.length

    @property
    def first_block(self) -> int:
        """The sequences that are shuffled together from the start of the order."""
        return ((self.epochs - self.last_apart) * self.tokens - 1) // self.length

    def shuffled_documents(self, generator: np.random.RandomState) -> np.ndarray:
        """Lists the documents in the order of the stream."""
        listed = np.tile(np.arange(self.documents.start, self.documents.stop, dtype=np.int32), self.epochs)
        return _shuffle_blocks(listed, (self.epochs - self.last_apart) * len(self.documents), generator)

    def shuffled_sequences(self, generator: np.random.RandomState) -> np.ndarray:
        """Lists the sequence at each position. The generator must have shuffled the documents first."""
        sequences = np.arange(self.count, dtype=np.uint32 if self.count < 1 << 32 else np.int64)
        return _shuffle_blocks(sequences, self.first_block, generator)


def seeded_source(
    documents: Documents, stream: Stream, seed: int, cache: Cache, check: Callable[[], None] = lambda: None
) -> SequenceSource:
    """Returns the sequences in a seed's order, which is built, after a call of `check`, once one has to be read."""

    def maps() -> IndexMaps:
        check()
        return rebuilt_maps(documents, stream, seed, cache)

    return ordered_source(documents, stream, maps, _order_digest(documents, stream, seed))


def rebuilt_maps(documents: Documents, stream: Stream, seed: int, cache: Cache) -> IndexMaps:
    """Builds the maps of a seed, or finds them in the cache."""
    listed = stream.epochs * len(stream.documents)
    starts_type = np.dtype("<i4" if listed < 1 << 31 else "<i8")

    def build(folder: Path) -> None:
        what, generator = f"an order of {stream.count:,} sequences", np.random.RandomState(seed)
        require_memory(4 * (documents.count + max(listed, stream.count)), what, "check corpus.samples")
        require_disk(folder, 4 * listed + (2 * starts_type.itemsize + 4) * stream.count, what)
        paths, lengths = [folder / f"{name}.npy" for name in NAMES], documents.lengths
        with progress("Rebuilding the order", None):
            np.save(paths[0], shuffled := stream.shuffled_documents(generator))
            with paths[1].open("wb") as file:
                header = {"descr": starts_type.str, "fortran_order": False, "shape": (stream.count + 1, 2)}
                np.lib.format.write_array_header_1_0(file, header)
                for block in sequence_starts(lengths, shuffled, stream.length):
                    block.astype(starts_type).tofile(file)
            del shuffled
            np.save(paths[2], stream.shuffled_sequences(generator))

    folder = cache.folder("orders", ["maps", _order_digest(documents, stream, seed)], build)
    return IndexMaps(*(np.load(folder / f"{name}.npy", mmap_mode="r") for name in NAMES))


def _order_digest(documents: Documents, stream: Stream, seed: int) -> str:
    """Returns a hash of all that a rebuilt order depends on."""
    chosen = [stream.documents.start, stream.documents.stop]
    return digest([documents.digest, chosen, stream.epochs, stream.length, stream.last_apart, seed])


def ordered_source(documents: Documents, stream: Stream, maps: Callable[[], IndexMaps], content: str) -> SequenceSource:
    """Returns the sequences by their position in the order. `maps` is called only once one has to be read."""
    maps = once(maps)

    def locate(positions: np.ndarray) -> Iterator[list[Span]]:
        return (maps().spans(position, documents) for position in positions.tolist())

    return documents.serve(SpanSource((stream.count, stream.length + 1), documents.stream.dtype, content, locate))


def sequence_starts(lengths: np.ndarray, listed: np.ndarray, length: int) -> Iterator[np.ndarray]:
    """Yields, in blocks, where each multiple of `length` falls once the `listed` documents are joined."""
    passed = 0
    for first in range(0, len(listed), BLOCK):
        sizes = lengths[listed[first : first + BLOCK]]
        ends = passed + np.cumsum(sizes, dtype=np.int64)
        for start in range(-(-passed // length) * length, ends[-1], BLOCK * length):
            tokens = np.arange(start, min(start + BLOCK * length, ends[-1]), length)
            place = np.searchsorted(ends, tokens, "right")
            yield np.stack([first + place, tokens - ends[place] + sizes[place]], axis=1)
        passed = int(ends[-1])


def _shuffle_blocks(values: np.ndarray, cut: int, generator: np.random.RandomState) -> np.ndarray:
    generator.shuffle(values[:cut])
    generator.shuffle(values[cut:])
    return values
