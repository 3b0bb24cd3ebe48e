"""From a run to its memorisation profile: sample, train if need be, score and estimate."""

from dataclasses import dataclass

import pandas as pd

from rotelab.data.order import LoggedOrder
from rotelab.profiling.analysis import PanelAnalysis, analyse_panel
from rotelab.profiling.covariates import ngram_covariates
from rotelab.profiling.exposures import exposure_effects
from rotelab.profiling.options import ProfileOptions
from rotelab.profiling.overlap import Overlap, inspect_text
from rotelab.profiling.panel import ScoredPanel, score_panel
from rotelab.profiling.sample import draw_sample, require_usable
from rotelab.runs.run import Sample, TrainingRun
from rotelab.runs.toy import train
from rotelab.training.spec import Observer


@dataclass(frozen=True)
class Profile:
    """A profile, and all that it was made from."""

    run: TrainingRun  # Trained.
    sample: Sample
    scored: ScoredPanel
    analysis: PanelAnalysis
    overlap: Overlap | None
    repeated: int  # Sequences that the last checkpoint had been trained on more than once.
    exposures: pd.DataFrame  # The effect of each exposure.


def profile_run(run: TrainingRun, options: ProfileOptions, on_step: Observer | None = None) -> Profile:
    """Profiles a run. One that cannot give a profile is refused before it is trained or scored."""
    sample = draw_sample(run, options)
    require_usable(sample, run, options)
    if options.needs_ngrams:
        sample = Sample(sample.table.join(ngram_covariates(run, sample), on="sequence"), sample.sequences)
    run = train(run, on_step)
    scored, estimator, order = score_panel(run, sample, options), options.estimator_for(run), run.known_order()
    seen = pd.Series(order.seen_by(run.steps[-1]) if isinstance(order, LoggedOrder) else [])
    text, overlap = inspect_text(run, sample)
    return Profile(
        run=run,
        sample=sample,
        scored=scored,
        analysis=analyse_panel(scored.panel, estimator, run.learning_rate, text),
        overlap=overlap,
        repeated=seen[seen.duplicated()].nunique(),
        exposures=exposure_effects(scored.panel, order, estimator),
    )
