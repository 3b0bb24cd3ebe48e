"""Holds the estimators against the truth, over several runs and their twins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from rotelab.profiling.example_truth import examples_against_truth
from rotelab.profiling.options import ProfileOptions
from rotelab.profiling.twins import Twins, require_exact_replica, train_twins, twin_outcome
from rotelab.profiling.validation import Validation, score_against_truth
from rotelab.progress import progress
from rotelab.runs.run import TrainingRun

SEED_STRIDE = 1000  # Repeat r adds r times this to every seed.


@dataclass(frozen=True)
class Retrained:
    """How the estimators did, and the first run and twin that they were tried on."""

    validation: Validation
    first: Twins
    replica_checked: bool
    examples: pd.DataFrame  # How single sequences did, in each repeat.


def validate_run(run: TrainingRun, options: ProfileOptions, repeats: Sequence[int], replica: bool) -> Retrained:
    """Trains each repeat of a run with its twin. With `replica`, repeat 0 is also trained again without swaps."""
    retraining, twins = run.known_retraining(), {}
    with progress("Runs and twins", len(repeats)) as advance:
        for repeat in repeats:
            again = retraining.with_seeds(run.seeds.plus(SEED_STRIDE * repeat))
            twins[repeat] = train_twins(replace(again, cache=run.cache, accelerator=run.accelerator), options)
            if repeat == 0 and replica:
                require_exact_replica(twins[repeat].run)
            advance(1)
    pairs = {repeat: trained.pair for repeat, trained in twins.items()}
    estimator, outcome = options.estimator_for(run), twin_outcome(options)
    validation = score_against_truth(pairs, estimator, outcome)
    examples = [{"repeat": repeat} | examples_against_truth(twins[repeat], estimator, outcome) for repeat in repeats]
    return Retrained(validation, twins[repeats[0]], replica and 0 in twins, pd.DataFrame(examples))
