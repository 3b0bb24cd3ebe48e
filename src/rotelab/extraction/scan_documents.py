"""The documents that a scan reads, one at a time and by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rotelab.data.sequences import Sequences, SequenceSource, blocks_of
from rotelab.data.tokenized import TokenizedCorpus
from rotelab.storage.limits import require_memory

BYTES_PER_DOCUMENT = 400  # Its name, its row of the table, and its key.


@dataclass(frozen=True)
class Documents:
    """Documents of token ids. `read` gives one of them, and copies nothing from a mapped file."""

    names: Sequence[str]
    lengths: np.ndarray
    read: Callable[[int], Sequences]


def text_documents(text: TokenizedCorpus) -> Documents:
    """Returns a text corpus's documents, named by file and record."""
    _require_room(len(text.ends))
    lengths = np.diff(text.ends, prepend=0) - text.is_separated
    return Documents(text.document_names(), lengths, lambda number: Sequences.from_array(text.document(number)[None]))


def token_documents(source: SequenceSource) -> Documents:
    """Returns each of a source's sequences as a document, named by its number."""
    _require_room(count := source.shape[0])
    lengths = np.concatenate([block.lengths for block in blocks_of(source)])
    return Documents([f"sequence {n}" for n in range(count)], lengths, lambda n: source.take(np.array([n])))


def _require_room(count: int) -> None:
    require_memory(count * BYTES_PER_DOCUMENT, f"a table of {count:,} documents", "scan the corpus in parts")
