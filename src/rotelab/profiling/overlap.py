"""What the sample's text shows: how much of it other trained sequences hold, and how common its tokens are."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.data.sequences import Sequences, blocks_of
from rotelab.indexing.ngram_model import ngram_scores
from rotelab.indexing.ngrams import WindowHasher
from rotelab.indexing.passages import SHARED_NGRAM
from rotelab.runs.run import Sample, TrainingRun

MOST_SEARCHED = 1 << 25  # Tokens of trained text. Past that, only the sampled trained sequences are searched.
MOST_NGRAMS = 1 << 18  # Of held-out text.
TRAINED_PER_HELD_OUT = 3  # More trained sequences than this would add little to the comparison.
BLOCK_TOKENS = 1 << 21


@dataclass(frozen=True)
class Overlap:
    """How much text occurs in other sequences that were trained on."""

    length: int  # Of an n-gram, in tokens.
    ngrams: float  # The share of the held-out sequences' n-grams.
    sequences: float  # The share of held-out sequences with such an n-gram.
    trained_ngrams: float  # The share of the trained sequences' n-grams.
    complete: bool  # All trained text was searched, and not only the sampled part.


def inspect_text(
    run: TrainingRun, sample: Sample, trained: np.ndarray | None = None
) -> tuple[pd.DataFrame, Overlap | None]:
    """Returns what `diagnose` takes as `text`, and the overlap in all, which is None without held-out text.

    `trained` are the numbers of all trained sequences, if they are not those of the run's own order.
    """
    familiarity = ngram_scores(sample.sequences, sample.sequences, order=1).iloc[:, 0].to_numpy()
    text = pd.DataFrame({"familiarity": familiarity, "overlap": np.nan}, sample.table["sequence"])
    is_held_out = sample.table["cohort"].isna().to_numpy()
    held_out, others = np.flatnonzero(is_held_out), np.flatnonzero(~is_held_out)
    if not len(held_out):
        return text, None
    measured = np.append(held_out, others[:: -(-len(others) // (TRAINED_PER_HELD_OUT * len(held_out)))])
    sequences = sample.sequences.take(measured)
    length = int(min(SHARED_NGRAM, np.median(sequences.target_counts) + (sequences.mask is None)))
    owner, hashes = _ngrams(sequences, length, max(1, sequences.offsets[len(held_out)] // MOST_NGRAMS))
    is_trained = owner >= len(held_out)
    if is_trained.all() or not is_trained.any():
        return text, None

    blocks, complete = _trained_text(run, sample, trained)
    # A trained sequence holds its own n-grams, so it needs one more holder.
    shared = pd.Series(_holders(hashes, blocks, length) > is_trained)
    text["overlap"] = shared.groupby(measured[owner]).mean().reindex(range(len(text))).to_numpy()
    share_of_sequences = (text["overlap"][is_held_out] > 0).mean()
    return text, Overlap(length, shared[~is_trained].mean(), share_of_sequences, shared[is_trained].mean(), complete)


def _trained_text(run: TrainingRun, sample: Sample, trained: np.ndarray | None) -> tuple[Iterable[Sequences], bool]:
    """Returns each trained sequence once if that is cheap, and otherwise the sampled ones, and says which."""
    seen = run.seen_by(run.steps[-1]) if trained is None else trained
    at_hand = not run.has_only_sample and not hasattr(run.sequences, "download_bytes")
    if at_hand and len(seen) * sample.sequences.lengths.mean() <= MOST_SEARCHED:
        return blocks_of(run.sequences, np.unique(seen), BLOCK_TOKENS), True
    return blocks_of(sample.sequences, np.flatnonzero(sample.table["cohort"].notna()), BLOCK_TOKENS), False


def _ngrams(sequences: Sequences, length: int, stride: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sequence and the hash of every `stride`-th n-gram that has no masked token."""
    owners, hashes, first = [], [], 0
    for block in blocks_of(sequences, tokens=BLOCK_TOKENS):
        owner, start = block.windows_of(length)
        chosen = (np.arange(len(owner)) - np.searchsorted(owner, owner)) % stride == 0
        symbols = np.pad(block.tokens.astype(np.uint64) + np.uint64(1), (0, length))
        hashes.append(WindowHasher(length, 0, len(symbols))(symbols)[(block.offsets[owner] + start)[chosen]])
        owners.append(first + owner[chosen])
        first += len(block)
    return np.concatenate(owners), np.concatenate(hashes)


def _holders(hashes: np.ndarray, blocks: Iterable[Sequences], length: int) -> np.ndarray:
    """Counts the sequences that hold each n-gram."""
    which, distinct = pd.factorize(hashes)
    wanted, holders = pd.Index(distinct), np.zeros(len(distinct), np.int64)
    for block in blocks:
        owner, held = _ngrams(block, length)
        ngram = wanted.get_indexer(held)
        pairs = pd.unique((owner * len(wanted) + ngram)[ngram >= 0])
        holders += np.bincount(pairs % len(wanted), minlength=len(wanted))
    return holders[which]
