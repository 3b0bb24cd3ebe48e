"""What a profile would download, compute and need, found without running it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.data.design import scoring_design
from rotelab.profiling.covariates import reference_ids
from rotelab.profiling.options import ProfileOptions
from rotelab.profiling.sample import choose_sample
from rotelab.runs.run import TrainingRun
from rotelab.scoring.cost import Cost, config_from, scoring_cost
from rotelab.settings.sampler import DESIGNS
from rotelab.stats.estimate import estimate_with
from rotelab.stats.planning import Pilot
from rotelab.storage.tables import BYTES_PER_SCORE
from rotelab.training.models import model_config

TRAINING_PER_SCORING = 4  # A backward pass is two forward passes, and small batches and the optimizer add one.
LIBRARY_BYTES = 7 * 10**8


@dataclass(frozen=True)
class Plan:
    """The cost of a profile. Scores that are already in the cache are counted too."""

    cost: Cost
    sequences: int
    length: int
    checkpoints: int
    passes: int
    passes_by_design: dict[str, int]
    memory_bytes: int
    checkpoint_bytes: list[int]  # To download, for each.
    sequence_bytes: int  # To download.
    training_seconds: float | None  # None: there is nothing to train.

    @property
    def scoring_seconds(self) -> float:
        """The time of all the forward passes."""
        return self.passes * self.cost.seconds_per_sequence


@dataclass(frozen=True)
class SampleSize:
    """A sample, and the standard error of its median cohort's instantaneous effect."""

    rows: int
    held_out: int
    se: float
    passes: int


def plan_profile(run: TrainingRun, options: ProfileOptions) -> Plan:
    """Counts a profile's forward passes and downloads, and times one layer of its model on this machine."""
    sample, steps, length = choose_sample(run, options), run.steps, run.sequences.shape[1]
    validation = options.sampler.held_out if run.validation else 0
    added = pd.DataFrame({"cohort": np.nan, "validation": np.ones(validation, bool)})
    table = pd.concat([sample.assign(validation=sample.get("validation", False)), added])
    by_design = {name: int(scoring_design(table, steps, name, options.sampler.leads).sum()) for name in DESIGNS}
    passes = by_design[options.sampler.design]
    untrained = None if run.checkpoints else run.known_retraining().spec
    shape = model_config(untrained) if untrained else config_from(run.checkpoints[-1].config())
    # Sequences of unequal length cost what their mean does.
    typical = round(np.mean(getattr(run.sequences, "lengths", length)))
    stored = max((checkpoint.weight_bytes() for checkpoint in run.checkpoints), default=None)
    cost, sequences = scoring_cost(shape, max(typical, 2), run.accelerator, stored), len(sample) + validation
    to_fetch = getattr(run.sequences, "download_bytes", lambda _: 0)
    read = sample["sequence"].to_numpy()
    if options.needs_ngrams:
        read = np.append(read, reference_ids(run, sample, typical))
    training_per_sequence = cost.seconds_per_sequence * TRAINING_PER_SCORING
    return Plan(
        cost=cost,
        sequences=sequences,
        length=typical,
        checkpoints=len(steps),
        passes=passes,
        passes_by_design=by_design,
        memory_bytes=LIBRARY_BYTES + cost.memory_bytes + passes * BYTES_PER_SCORE + 4 * sequences * typical,
        checkpoint_bytes=[checkpoint.download_bytes() for checkpoint in run.checkpoints],
        sequence_bytes=to_fetch(read),
        training_seconds=untrained.batches.size * training_per_sequence if untrained else None,
    )


def size_samples(
    pilot_panel: pd.DataFrame, run: TrainingRun, options: ProfileOptions, effect: float | None, power: float
) -> tuple[SampleSize, SampleSize | None]:
    """Returns, from a pilot's variances, the sampler's precision and the sample that shows `effect`, if any does."""
    result = estimate_with(pilot_panel, options.estimator_for(run).with_method("did", draws=0))
    pilot, groups = Pilot(result), pd.DataFrame({"cohort": result.panel.cohorts})

    def sized(rows: int, held_out: int) -> SampleSize:
        sizes = pilot.group_sizes(rows, held_out)
        passes = int(sizes @ options.scored_at(groups, run.steps).sum(axis=1))
        return SampleSize(rows, held_out, pilot.standard_error(rows, held_out), passes)

    needed = pilot.sample_for(effect, power) if effect else None
    return sized(options.sampler.rows, options.sampler.held_out), sized(*needed) if needed else None
