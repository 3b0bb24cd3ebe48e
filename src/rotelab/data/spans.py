"""Sequences that lie in pieces of token files, on this disk or on a server."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotelab.data.sequences import Sequences

Span = tuple[str, int, int]  # (file, first byte, byte after the last)
Read = Callable[[str, int, int], bytes]
Locate = Callable[[np.ndarray], Iterable[list[Span]]]  # From the numbers of sequences to the pieces of each.


@dataclass(frozen=True)
class SpanSource:
    """Sequences of one length, each joined from the spans that `locate` gives."""

    shape: tuple[int, int]
    dtype: np.dtype
    digest: str
    locate: Locate

    def take(self, ids: np.ndarray) -> Sequences:
        """Reads these sequences from local files."""
        tokens = np.empty((len(ids), self.shape[1]), self.dtype)
        for at, spans in enumerate(self.locate(np.asarray(ids, np.int64))):
            tokens[at] = read_spans(read_file, spans, self.dtype)
        return Sequences.from_array(tokens)


def read_spans(read: Read, spans: Iterable[Span], dtype: np.dtype) -> np.ndarray:
    """Returns the ids in these spans, end to end."""
    return np.frombuffer(b"".join(read(*span) for span in spans), dtype)


def read_file(name: str, start: int, stop: int) -> bytes:
    """Reads a local file from byte `start` to before `stop`."""
    with Path(name).open("rb") as file:
        file.seek(start)
        return file.read(stop - start)


def is_url(name: str) -> bool:
    """Says whether a file's name is a web address."""
    return bool(re.match(r"https?://", name))
