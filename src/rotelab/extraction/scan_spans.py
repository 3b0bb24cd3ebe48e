"""Finds spans, long runs of tokens that are each the top prediction, and the prompts that bring them out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rotelab.extraction.scan_documents import Documents
from rotelab.extraction.scan_model import ScanningModel, Window, in_blocks
from rotelab.progress import Advance, progress

Tasks = Iterator[Callable[[], None]]


@dataclass
class Span:
    """Tokens `start` to `stop` of a document, and the shortest prompt from which greedy decoding gives them."""

    document: int
    start: int
    stop: int
    prompt: int | None = None


class SpanFinder:
    """Streams documents through a model. It keeps only the spans, and each document's count of top tokens."""

    def __init__(self, model: ScanningModel, documents: Documents, shortest: int) -> None:
        self.model, self.documents, self.shortest = model, documents, shortest
        self.spans: list[Span] = []
        self.tried, self.top = np.zeros((2, len(documents.lengths)), np.int64)
        self._open: Span | None = None  # The latest run, which the next window may go on with.

    def marking(self, firsts: Sequence[int] | None = None) -> Tasks:
        """Yields the tasks that find the spans. With `firsts`, each document's earlier tokens are only context."""

        def windows() -> Iterator[Window]:
            for number, length in enumerate(self.documents.lengths.tolist()):
                yield from self.model.windows(number, length, firsts[number] if firsts else 1)

        total = sum(window.stop - window.start for window in windows())
        with progress(f"Scanning with {self.model.run.name}", total) as advance:
            for block in in_blocks(windows(), self.model.window):
                yield partial(self._mark, block, advance)
        self._close()

    def prompting(self, contexts: Sequence[int]) -> Tasks:
        """Yields the tasks that find each span's prompt: one of `contexts`, or else all that its pass had."""
        for context in [*sorted(set(contexts)), self.model.window]:
            left = {(span.document, span.start): span for span in self.spans if span.prompt is None}
            for block in in_blocks((self._prompted(span, context) for span in left.values()), self.model.window):
                yield partial(self._try, block, [left[window.document, window.first] for window in block])

    def _mark(self, block: Sequence[Window], advance: Advance) -> None:
        sequences = self.model.cut(block, self.documents.read)
        marks = self.model.top_tokens(sequences, advance)
        numbers = [window.document for window in block]
        np.add.at(self.tried, numbers, sequences.target_counts)
        np.add.at(self.top, numbers, marks.sum(axis=1))
        for window, row in zip(block, marks, strict=True):
            runs = window.start + np.flatnonzero(np.diff(row, prepend=False, append=False)).reshape(-1, 2)
            at_edge = (runs[:, 0] == window.first) | (runs[:, 1] == window.stop)
            for start, stop in runs[at_edge | (runs[:, 1] - runs[:, 0] >= self.shortest)].tolist():
                if self._open and (self._open.document, self._open.stop) == (window.document, start):
                    self._open.stop = stop
                else:
                    self._close()
                    self._open = Span(window.document, start, stop)

    def _close(self) -> None:
        if self._open and self._open.stop - self._open.start >= self.shortest:
            self.spans.append(self._open)
        self._open = None

    def _prompted(self, span: Span, context: int) -> Window:
        """The prompt and as much of the span as fits in a window, which is at least the shortest span."""
        room = self.model.window - min(self.shortest, self.model.window // 2)
        start = max(self.model.window_start(span.start), span.start - min(context, room))
        return Window(span.document, start, span.start, min(span.stop, start + self.model.window))

    def _try(self, block: Sequence[Window], spans: Sequence[Span]) -> None:
        given = self.model.gives_targets(self.model.cut(block, self.documents.read))
        for at in np.flatnonzero(given).tolist():
            spans[at].prompt = block[at].first - block[at].start
