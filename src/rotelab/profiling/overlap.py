"""How much of the held-out sequences' text was trained on, in other sequences."""

from dataclasses import dataclass

import numpy as np

from rotelab.data.sequences import Sequences
from rotelab.indexing.blocks import row_blocks
from rotelab.indexing.passages import SHARED_RUN
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.runs.run import Sample, TrainingRun

MOST_INDEXED = 1 << 25  # Tokens.
MOST_NGRAMS = 1 << 18


@dataclass(frozen=True)
class Overlap:
    """The share of held-out n-grams that occur in trained text, and of held-out sequences with such an n-gram."""

    length: int  # Of an n-gram, in tokens.
    ngrams: float
    sequences: float
    complete: bool  # All trained text was searched, and not only the sampled part.


def measure_overlap(run: TrainingRun, sample: Sample) -> Overlap | None:
    """Measures it, or returns None if there is no held-out text to measure."""
    is_control = sample.table["cohort"].isna().to_numpy()
    controls = sample.sequences.take(np.flatnonzero(is_control))
    if not len(controls):
        return None
    length = int(min(SHARED_RUN, np.median(controls.target_counts) + (controls.mask is None)))
    owner, start = controls.windows_of(length)
    if not len(owner):
        return None
    chosen = start % max(1, len(controls.tokens) // MOST_NGRAMS) == 0 if controls.mask is None else slice(None)
    owner, start = owner[chosen], start[chosen]
    ngrams = controls.tokens[(controls.offsets[owner] + start)[:, None] + np.arange(length)]
    index, complete = _trained_text(run, sample.sequences.take(np.flatnonzero(~is_control)))
    found = index.count_many(ngrams) > 0
    return Overlap(length, float(found.mean()), len(np.unique(owner[found])) / len(controls), complete)


def _trained_text(run: TrainingRun, sampled: Sequences) -> tuple[SuffixIndex, bool]:
    """An index of all trained sequences where that is cheap, and otherwise of the sampled ones. Says which."""
    at_hand = run.sample is None or run.scores is not None
    if at_hand and len(run.seen_by(run.steps[-1])) * sampled.lengths.mean() <= MOST_INDEXED:
        return run.index_of_seen(run.steps[-1]), True
    fitting = np.flatnonzero(sampled.offsets[1:] <= MOST_INDEXED)
    return SuffixIndex.from_blocks(row_blocks(sampled, fitting), None), False
