"""Trains a toy run's twin, and scores both on the swapped rows, their reserves and the controls."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rotelab.cli.panels import cohort_sampler, score_panel
from rotelab.cli.toy import ToySubject, series_of
from rotelab.errors import require, require_choice
from rotelab.profiling.swaps import swap_rows
from rotelab.report.result import Result
from rotelab.scoring.outcomes import OUTCOMES
from rotelab.settings.commands import ProfileConfig
from rotelab.stats.truth import TwinPair
from rotelab.training.spec import train


def twin_outcome(config: ProfileConfig) -> str:
    outcome = config.estimator.outcome or "loglik"
    require_choice("estimator.outcome", outcome, OUTCOMES)
    return outcome


def twin_pair(subject: ToySubject, config: ProfileConfig) -> tuple[TwinPair, Result]:
    sampler, outcome = cohort_sampler(config), twin_outcome(config)
    require(sampler.leads is None, "the truth needs a full panel: leave sampler.leads unset")
    require(sampler.held_out > 1, "the truth needs held-out rows: raise sampler.held_out")
    require(config.trainer.checkpoint_every > 1, "the truth needs several batches a cohort: raise checkpoint_every")
    swaps = swap_rows(subject.design, subject.sample(sampler, config.seeds.sample))
    controls = swaps.controls["sequence"].to_numpy()
    ids = np.concatenate([swaps.slots["sequence"], swaps.slots["reserve"], controls])
    rows, tokens = pd.DataFrame({"sequence": ids, "cohort": None, "batch": None}), subject.rows.take(ids).array

    runs = [subject.run, train(replace(subject.spec, batches=swaps.batches), subject.cache)]
    scores, results = [], []
    for run in runs:
        series = series_of(run, subject.cache, config.trainer.accelerator)
        panel, scored = score_panel(series, rows, tokens, subject.rows.digest, config, subject.steps)
        scores.append(panel.pivot(index="sequence", columns="step", values=outcome))
        results.append(scored)
    pair = TwinPair(swaps.slots, controls, scores[0], scores[1], symmetric=not config.trainer.twice)
    return pair, replace(results[0], tables={})
