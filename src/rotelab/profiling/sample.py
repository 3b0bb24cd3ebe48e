"""Draws the sequences that a profile scores: some of each cohort, and controls."""

from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rotelab.data.cohorts import label_sequences, sample_cohorts
from rotelab.data.sequences import Sequences
from rotelab.data.shuffle import shuffled
from rotelab.data.validation_text import pack_like
from rotelab.errors import InputError, require, require_choice
from rotelab.profiling.options import ProfileOptions
from rotelab.profiling.panel import lay_out
from rotelab.runs.run import Sample, TrainingRun
from rotelab.settings.estimator import NGRAM_COVARIATES, EstimatorConfig
from rotelab.stats.adjustment import require_controls
from rotelab.stats.estimate import require_estimable
from rotelab.stats.pools import control_pools
from rotelab.storage.limits import require_memory
from rotelab.storage.tables import BYTES_PER_SCORE


def choose_sample(run: TrainingRun, options: ProfileOptions) -> pd.DataFrame:
    """Chooses the sequences without reading them. Columns: sequence, cohort, batch, exposures."""
    order, steps = run.known_order(), run.steps
    require(
        len(steps) > 1,
        f"a profile needs at least two checkpoints, and {run.name} has one. The model that training began from can "
        "be one of them: give it as model.base=",
    )
    if options.choose:
        require(run.sample is None, "this run's sample was fixed beforehand, so it takes no sampler")
        return label_sequences(order, steps, _checked_choice(options.choose(run, run.seeds.sample), run))
    if run.sample:
        return _fixed_sample(run.sample, options.estimator_for(run)).table
    table = sample_cohorts(order, steps, options.sampler, run.seeds.sample, run.held_out)
    if run.validation and table["cohort"].notna().all():
        ordinary = sample_cohorts(order, steps, replace(options.sampler, held_out=0), run.seeds.sample, run.held_out)
        table["extra_control"] = ~table["sequence"].isin(ordinary["sequence"])
    return table


def draw_sample(run: TrainingRun, options: ProfileOptions) -> Sample:
    """Chooses the sequences and reads them, with any validation text."""
    table = choose_sample(run, options)
    scores = int(options.scored_at(table, run.steps).sum())
    require_memory(scores * BYTES_PER_SCORE, f"a panel of {scores:,} scores", "take fewer sequences or checkpoints")
    if run.sample:
        sample = _usable(_fixed_sample(run.sample, options.estimator_for(run)))
    else:
        ids = table["sequence"].to_numpy()
        sample = _usable(Sample(table.assign(**run.sequence_columns(ids)), run.sequences.take(ids)))
    return _with_validation(sample, run, options.sampler.held_out) if run.validation else sample


def require_usable(sample: Sample, run: TrainingRun, options: ProfileOptions) -> None:
    """Refuses a sample that the estimator could not use, before anything is trained or scored."""
    table, steps, estimator = sample.table, run.steps, options.estimator_for(run)
    has_held_out = table["cohort"].isna().any()
    require(
        has_held_out or table["cohort"].nunique() > 1,
        f"there are no controls: every sequence had been trained on by step {table['cohort'].max()}, the first "
        "checkpoint after the start. Give sequences that were held out at random, or save checkpoints more often",
    )
    few = table.groupby(list(table.columns.intersection(["cohort", "validation"])), dropna=False).head(2)
    chosen = [np.flatnonzero(is_scored) for is_scored in options.scored_at(few, steps).T]
    blank = lay_out(few, steps, chosen, [pd.DataFrame(0.0, rows, options.outcomes) for rows in chosen])
    require_estimable(blank, estimator)
    if options.needs_ngrams:
        covariates = estimator.covariates or NGRAM_COVARIATES
        for name in covariates:
            require_choice("each of estimator.covariates", name, NGRAM_COVARIATES)
        pool = control_pools(table.assign(step=steps[-1]), estimator.control)[0].table
        cohort = pool["cohort"].to_numpy(float, na_value=np.inf)
        require_controls(np.sum(cohort == cohort.max()), len(covariates))


def _fixed_sample(sample: Sample, estimator: EstimatorConfig) -> Sample:
    """Leaves out the untrained sequences of the order if validation sequences are the controls in their place."""
    if estimator.control != "never_treated" or not np.any(sample.table.get("validation")):
        return sample
    return _part(sample, sample.table["cohort"].notna() | sample.table["validation"])


def _part(sample: Sample, is_kept: pd.Series) -> Sample:
    kept = np.flatnonzero(is_kept)
    if is_kept.all():
        return sample
    return Sample(sample.table.take(kept).reset_index(drop=True), sample.sequences.take(kept))


def _checked_choice(chosen: Any, run: TrainingRun) -> np.ndarray:
    ids, count = np.asarray(list(chosen) if isinstance(chosen, Set | Iterator) else chosen), run.sequences.shape[0]
    require(ids.ndim == 1 and len(ids) and ids.dtype.kind in "iu", "a sampler must return a list of sequence numbers")
    require(ids.min() >= 0 and ids.max() < count, f"a sampler's sequence numbers must be from 0 to {count - 1}")
    return np.unique(ids).astype(np.int64)


def _usable(sample: Sample) -> Sample:
    """Leaves out sequences in which the loss saw no token, and any that is its cohort's only one."""
    has_targets, cohort = pd.Series(sample.sequences.target_counts > 0), sample.table["cohort"].fillna(-1).to_numpy()
    require(has_targets.any(), "no sampled sequence has a token that the loss saw")
    require((cohort >= 0).any(), "none of the sampled sequences was trained on after the first checkpoint")
    is_kept = has_targets & (has_targets.groupby(cohort).transform("sum") > 1)
    require(
        (cohort[is_kept] >= 0).any(), "no cohort has two sequences, so no variance is known: take fewer checkpoints"
    )
    return _part(sample, is_kept)


def _with_validation(sample: Sample, run: TrainingRun, count: int) -> Sample:
    """Adds validation text, packed as the sample is. Its sequences are numbered down from -1."""
    assert run.validation
    if run.tokenizer is None:
        raise InputError(f"{run.name} holds no tokenizer for corpus.validation: name one with corpus.tokenizer=")
    require(
        sample.sequences.is_plain,
        "validation text can be cut to match sequences of one length only: give these, tokenised, as corpus.held_out=",
    )
    source = pack_like(sample.sequences.array, run.validation(run.cache), run.tokenizer, run.cache)
    chosen = np.sort(shuffled(np.arange(source.shape[0]), run.seeds.sample, "validation")[:count])[::-1]
    require(len(chosen) > 1, f"corpus.validation gives {len(chosen)} sequences of {source.shape[1]} tokens: too few")
    added = pd.DataFrame({"sequence": -1 - chosen, "exposures": 0, "validation": True})
    if "extra_control" in sample.table:
        added["extra_control"] = False
    table = pd.concat([added, sample.table.assign(validation=False)], ignore_index=True)
    columns = [*sample.table.columns, "validation"]
    return Sample(table[columns], Sequences.concatenate([source.take(chosen), sample.sequences]))
