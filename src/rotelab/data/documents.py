"""Documents of token ids, stored end to end, and the sequences that are cut from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rotelab.data.sequences import Sequences, SequenceSource
from rotelab.errors import require

ReadTokens = Callable[[int, int], np.ndarray]  # (first token, token after the last)


@dataclass(frozen=True, eq=False)
class DocumentSource:
    """Documents of any lengths in one stream of tokens. Their order says nothing of how they were trained on."""

    read: ReadTokens
    offsets: np.ndarray  # Where each document starts in the stream, and then where the last one stops.
    digest: str
    is_documents = True

    @cached_property
    def lengths(self) -> np.ndarray:
        """The tokens in each document."""
        return np.diff(self.offsets)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The number of documents, and the length of the longest."""
        return len(self.lengths), int(self.lengths.max())

    def take(self, ids: np.ndarray) -> Sequences:
        """Reads these documents. Neighbours are read together, and one stretch of a mapped file is not copied."""
        ids = np.asarray(ids, np.int64)
        runs = [run for run in np.split(ids, np.flatnonzero(np.diff(ids) != 1) + 1) if len(run)]
        parts = [self.read(int(self.offsets[run[0]]), int(self.offsets[run[-1] + 1])) for run in runs]
        tokens = parts[0] if len(parts) == 1 else np.concatenate([self.read(0, 0), *parts])
        return Sequences.from_lengths(tokens, self.lengths[ids])

    def packed(self, length: int) -> DocumentSource:
        """The documents joined, and cut into sequences of `length` tokens. The remainder is dropped."""
        total = int(self.offsets[-1])
        require(1 <= length <= total, f"corpus.length={length} does not fit a corpus of {total:,} tokens")
        return DocumentSource(self.read, np.arange(0, total + 1, length), f"{self.digest}/{length}")


def count_tokens(source: SequenceSource) -> int:
    """The number of tokens in a source, or a bound on it if the source does not list its lengths."""
    lengths = getattr(source, "lengths", None)
    return source.shape[0] * source.shape[1] if lengths is None else int(lengths.sum())
