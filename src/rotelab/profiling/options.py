"""The choices that turn a run into a profile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rotelab.data.design import scoring_design
from rotelab.outcomes import Outcome, resolve_outcomes
from rotelab.runs.run import TrainingRun
from rotelab.settings.estimator import EstimatorConfig
from rotelab.settings.sampler import CohortsConfig
from rotelab.settings.scoring import ScoringConfig
from rotelab.stats.directions import direction_of

Choose = Callable[[TrainingRun, int], Any]  # From a run and a seed to the numbers of the sequences to score.


@dataclass(frozen=True)
class ProfileOptions:
    """Which sequences are scored, what is measured of them, and how the effect is estimated."""

    sampler: CohortsConfig
    scoring: ScoringConfig
    estimator: EstimatorConfig
    choose: Choose | None = None  # A user's sampler, in place of ours.

    @property
    def outcomes(self) -> list[str]:
        """The names of the panel's outcome columns."""
        return list(resolve_outcomes(self.scoring.outcomes))

    @property
    def needs_ngrams(self) -> bool:
        """Whether the estimator uses the n-gram covariates."""
        return self.estimator.method == "adjusted"

    def scored_at(self, sample: pd.DataFrame, steps: Sequence[int]) -> np.ndarray:
        """Returns, as sequences by steps, whether each is scored."""
        return scoring_design(sample, steps, self.sampler.design, self.sampler.leads)

    def estimator_for(self, run: TrainingRun) -> EstimatorConfig:
        """The estimator, with the run's own kind of control and with the directions of the user's outcomes."""
        estimator = self.estimator
        if estimator.control == "auto":
            estimator = replace(estimator, control=run.default_control)
        plugged = {
            name: outcome.direction or direction_of(name) or "higher"
            for name, outcome in resolve_outcomes(self.scoring.outcomes).items()
            if isinstance(outcome, Outcome)
        }
        if not plugged:
            return estimator
        stated = estimator.direction or {}
        direction = stated if isinstance(stated, str) else plugged | stated
        return replace(estimator, outcome=estimator.outcome or self.outcomes, direction=direction)
