"""A model as a scan uses it: through the cache, and loaded only from the first thing that the cache lacks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from rotelab.data.sequences import Sequences
from rotelab.errors import require
from rotelab.progress import Advance
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.measure import Batches, Measure, Measurement
from rotelab.runs.run import TrainingRun
from rotelab.scoring.context import context_of
from rotelab.scoring.fingerprint import Fingerprint
lazy from rotelab.scoring.backbone import Backbone
lazy from rotelab.scoring.greedy import extractable_batches
lazy from rotelab.scoring.top_tokens import top_token_batches

VERSION = 1  # Part of every cached result's key.
LONGEST_WINDOW = 8192  # By default. Attention's cost grows with the square of a window.
UNSTATED_CONTEXT = 2048  # For a model whose config gives none.
BLOCK_TOKENS = 1 << 22  # Held at once.


class _NotCachedError(Exception):
    """Work needs the model, which is not loaded."""


@dataclass(frozen=True)
class Window:
    """Tokens `start` to `stop` of a document, of which those from `first` on are tried."""

    document: int
    start: int
    first: int
    stop: int


class ScanningModel:
    """Tries windows of documents on a run's last checkpoint."""

    def __init__(self, run: TrainingRun, window: int | None, batch_size: int | None) -> None:
        self.run, self.checkpoint, self.batch_size = run, run.checkpoints[-1], batch_size
        context = context_of(self.checkpoint.config())
        require(
            not (window and context) or window <= context, f"window={window} is past {run.name}'s context of {context}"
        )
        self.window: int = window or min(context or UNSTATED_CONTEXT, LONGEST_WINDOW)
        self.start_ids = run.tokenizer.start_ids if run.tokenizer else ()
        self.computed = 0  # Windows that were not found in the cache.
        self._backbone: Any = None

    def windows(self, document: int, length: int, first: int = 1) -> Iterator[Window]:
        """Covers a document from `first` on. Past the context, each token has at least half a window before it."""
        while first < length:
            start = self.window_start(first)
            yield Window(document, start, first, stop := min(start + self.window, length))
            first = stop

    def window_start(self, position: int) -> int:
        """Returns where the window that tries this position starts."""
        stride = self.window // 2
        return max(0, ((position - self.window) // stride + 1) * stride)

    def cut(self, windows: Iterable[Window], read: Callable[[int], Sequences]) -> Sequences:
        """Reads windows as sequences whose targets are the tokens to try.

        In the middle of a document that begins with the start token, that takes the place of a window's first.
        """
        tokens, targets, count = [], [], len(self.start_ids)
        for window in windows:
            document = read(window.document)
            tokens.append(np.array(document.tokens[window.start : window.stop], np.int64))
            targets.append(np.arange(window.start, window.stop) >= window.first)
            if document.mask is not None:
                targets[-1] &= document.mask[window.start : window.stop]
            if window.first - window.start >= count and tuple(document.tokens[:count]) == self.start_ids:
                tokens[-1][:count] = self.start_ids
        return Sequences.from_lengths(np.concatenate(tokens), list(map(len, tokens)), np.concatenate(targets))

    def top_tokens(self, sequences: Sequences, advance: Advance) -> np.ndarray:
        """Returns, as [sequences, window], whether each token is a target and the top prediction."""

        def compute(backbone: Any, missing: Sequences) -> Batches:
            for batch, marks in top_token_batches(backbone, missing, self.batch_size):
                yield batch, np.packbits(np.pad(marks, ((0, 0), (0, self.window - marks.shape[1]))), axis=1)

        packed = self._values(Measure(["top tokens", VERSION, self.window], compute), sequences, advance)
        return np.unpackbits(packed, axis=1, count=self.window).view(bool)

    def gives_targets(self, sequences: Sequences) -> np.ndarray:
        """Returns whether greedy decoding gives all of each sequence's targets, which must be its last tokens."""

        def compute(backbone: Any, missing: Sequences) -> Batches:
            spans = np.column_stack([missing.lengths - missing.target_counts, missing.lengths])
            return extractable_batches(backbone, missing, spans[:, None], self.batch_size)

        return self._values(Measure(["greedy targets", VERSION], compute), sequences, lambda _: None)[:, 0]

    def work_through(self, *stages: Callable[[], Iterable[Callable[[], None]]]) -> None:
        """Does each stage's tasks in turn. A task must change nothing until it has all its values.

        The model is loaded at most once: for the first task that the cache cannot serve, and all after it.
        """
        tasks = chain.from_iterable(stage() for stage in stages)
        for task in tasks:
            with suppress(_NotCachedError):
                task()
                continue
            self.run.loader.visit([self.checkpoint], lambda *_: True, partial(self._finish, chain([task], tasks)))

    def _finish(self, tasks: Iterable[Callable[[], None]], _: Checkpoint, __: Fingerprint, model: Any) -> None:
        self._backbone = Backbone(model)
        try:
            for task in tasks:
                task()
        finally:
            self._backbone = None

    def _values(self, measure: Measure, sequences: Sequences, advance: Advance) -> np.ndarray:
        measurement = Measurement(self.run.loader, measure, sequences)
        if len(measurement.missing(self.checkpoint)):
            fingerprint = self.run.loader.fingerprint(self.checkpoint)
            if self._backbone is None or fingerprint is None:
                raise _NotCachedError
            measurement.fill(self.checkpoint, fingerprint, self._backbone, advance)
            self.computed += measurement.computed
        return measurement.values(self.checkpoint)


def in_blocks(windows: Iterable[Window], size: int) -> Iterator[Sequence[Window]]:
    """Groups windows of up to `size` tokens into blocks that fit in memory."""
    block: list[Window] = []
    for window in windows:
        block.append(window)
        if len(block) * size >= BLOCK_TOKENS:
            yield block
            block = []
    if block:
        yield block
