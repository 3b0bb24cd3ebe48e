"""The covariates of `estimator=adjusted`: each sampled sequence's n-gram log-probabilities under other text."""

import numpy as np
import pandas as pd

from rotelab.data.sequences import Sequences
from rotelab.indexing.ngram_model import ngram_scores
from rotelab.runs.run import Sample, TrainingRun

REFERENCE_TOKENS = 4_000_000
LEAST_SHARE = 0.25  # Text outside the sample is too little if it has less than this share of the sample's tokens.


def ngram_covariates(run: TrainingRun, sample: Sample) -> pd.DataFrame:
    """Returns the covariates, indexed by sequence. No sequence's own text, nor a copy of it, enters its counts."""
    sequences, outside = sample.sequences, _outside(run, sample)
    if len(outside.tokens) >= LEAST_SHARE * min(len(sequences.tokens), REFERENCE_TOKENS):
        return ngram_scores(sequences, outside).set_axis(sample.table["sequence"])
    # The hash of its text puts a sequence in a half, whatever its cohort.
    is_odd, halves = sequences.keys.view(np.uint64)[::2] % 2 == 1, []
    for scored, counted in ((is_odd, ~is_odd), (~is_odd, is_odd)):
        reference = Sequences.concatenate([outside, sequences.take(np.flatnonzero(counted))])
        if scored.any():
            rows = np.flatnonzero(scored)
            halves.append(ngram_scores(sequences.take(rows), reference).set_axis(rows))
    return pd.concat(halves).sort_index().set_axis(sample.table["sequence"])


def reference_ids(run: TrainingRun, table: pd.DataFrame, length: float) -> np.ndarray:
    """Draws sequences from outside the sample `table`, whose mean length is `length`."""
    if run.has_only_sample:
        return np.empty(0, np.int64)
    count, wanted = run.sequences.shape[0], int(REFERENCE_TOKENS / length) + 1
    drawn = np.random.default_rng(run.seeds.sample).choice(count, min(count, wanted + len(table)), replace=False)
    return np.sort(drawn[~np.isin(drawn, table["sequence"])][:wanted])


def _outside(run: TrainingRun, sample: Sample) -> Sequences:
    ids = reference_ids(run, sample.table, sample.sequences.lengths.mean())
    drawn = run.sequences.take(ids) if len(ids) else sample.sequences.take(ids)
    return drawn.take(np.flatnonzero(~np.isin(drawn.keys, sample.sequences.keys)))
