"""A run's twin: the same training, with other sequences in the sampled ones' slots. It gives the true effect."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rotelab.data.split import DataSplit
from rotelab.errors import require, require_choice
from rotelab.profiling.covariates import ngram_covariates
from rotelab.profiling.options import ProfileOptions
from rotelab.profiling.overlap import inspect_text
from rotelab.profiling.panel import ScoredPanel, score_panel
from rotelab.profiling.sample import choose_sample
from rotelab.runs.run import Sample, TrainingRun
from rotelab.runs.toy import train, variant
from rotelab.stats.truth import TwinPair
from rotelab.storage.cache import file_digest
from rotelab.training.spec import Observer

MOST_SWAPPED = 0.25  # Beyond this share, a twin differs from its run by more than single sequences.


@dataclass(frozen=True)
class Swaps:
    """Which sequences a twin replaces."""

    slots: pd.DataFrame  # sequence, cohort, batch, and the replacement (`reserve`) that takes each one's place
    controls: pd.DataFrame  # In neither run.
    batches: np.ndarray  # The twin's.


@dataclass(frozen=True)
class Twins:
    """A run and its twin, scored on the swapped sequences, their replacements and the controls."""

    run: TrainingRun  # Trained.
    pair: TwinPair
    scored: ScoredPanel  # Of the run.


def twin_outcome(options: ProfileOptions) -> str:
    """Returns the one outcome whose truth is found."""
    outcome = options.estimator.outcome or options.outcomes[0]
    require_choice("estimator.outcome", outcome, options.outcomes)
    return outcome


def train_twins(run: TrainingRun, options: ProfileOptions, on_step: Observer | None = None) -> Twins:
    """Trains a run and its twin, and scores both."""
    retraining, outcome = run.known_retraining(), twin_outcome(options)
    trainer = retraining.spec.trainer
    is_full = options.sampler.leads is None and options.sampler.design == "full"
    require(is_full, "the truth needs a full panel: leave sampler.leads and sampler.design as they are")
    require(trainer.checkpoint_every > 1, "the truth needs several batches a cohort: raise trainer.checkpoint_every")
    require(
        retraining.spec.sequences is retraining.split.sequences
        and np.array_equal(retraining.spec.batches, retraining.split.batches),
        "a twin needs the sequences and the order that the run's seed drew, and this variant has others",
    )
    swaps = swap_sequences(retraining.split, choose_sample(run, options))
    controls = swaps.controls["sequence"].to_numpy()
    require(len(controls) > 1, "the truth needs held-out sequences: raise sampler.held_out")
    ids = np.concatenate([swaps.slots["sequence"], swaps.slots["reserve"], controls])
    sample = Sample(pd.DataFrame({"sequence": ids, "cohort": np.nan, "batch": None}), run.sequences.take(ids))

    run = train(run, on_step)
    scored = [score_panel(member, sample, options) for member in (run, train(variant(run, batches=swaps.batches)))]
    scores = [member.panel.pivot(index="sequence", columns="step", values=outcome) for member in scored]
    text: tuple[pd.DataFrame, ...] = (_text_of(run, swaps.slots["sequence"], controls, retraining.spec.batches),)
    if not trainer.twice:
        text += (_text_of(run, swaps.slots["reserve"], controls, swaps.batches),)
    pair = TwinPair(swaps.slots, controls, scores[0], scores[1], not trainer.twice, ngram_covariates(run, sample), text)
    return Twins(run, pair, scored[0])


def _text_of(run: TrainingRun, trained: pd.Series, controls: np.ndarray, batches: np.ndarray) -> pd.DataFrame:
    """Returns what the text shows of a panel from the run that was trained on `batches`."""
    ids = np.concatenate([trained, controls])
    table = pd.DataFrame({"sequence": ids, "cohort": np.where(np.isin(ids, controls), np.nan, 1)})
    return inspect_text(run, Sample(table, run.sequences.take(ids)), batches.ravel())[0]


def require_exact_replica(run: TrainingRun) -> None:
    """Trains a twin with no swaps, and refuses to go on unless it equals the trained run bit for bit."""
    runs = [run, train(variant(run, replica=1))]
    first, second = (
        [file_digest(path) for saved in member.checkpoints for path in sorted(Path(saved.origin).glob("*.safetensors"))]
        for member in runs
    )
    require(
        first and first == second,
        f"a twin with no swaps differs from its run (trained with {runs[0].provenance['training']} and "
        f"{runs[1].provenance['training']}), so twins would not show the swaps' effect alone. Train both on one kind "
        "of machine, with a new cache=",
    )


def swap_sequences(split: DataSplit, sample: pd.DataFrame) -> Swaps:
    """Gives each sampled, trained sequence a replacement from those that the run left unused."""
    controls, slots = sample[sample["cohort"].isna()], sample[sample["cohort"].notna()]
    # Of two copies only one is swapped, so that the truth is the effect of one exposure.
    slots = slots.sample(frac=1, random_state=0)
    slots = slots[~pd.Index(split.content(slots["sequence"].to_numpy())).duplicated()]
    trained = len(np.unique(split.batches))
    require(
        len(slots) <= MOST_SWAPPED * trained,
        f"a twin would swap {len(slots):,} of {trained:,} trained sequences, and over a quarter would change the model "
        "itself: lower sampler.rows",
    )
    replacements = split.unused[~np.isin(split.unused, controls["sequence"])][: len(slots)]
    require(
        len(replacements) == len(slots),
        f"the corpus is too small: a twin needs {len(slots):,} replacements, and {len(replacements):,} are left",
    )
    # Where the order sorts sequences, a replacement takes the place that it would have been sorted into.
    slots = slots.iloc[np.argsort(split.rank(slots["sequence"].to_numpy()), kind="stable")]
    slots = slots.assign(reserve=replacements[np.argsort(split.rank(replacements), kind="stable")])
    slots = slots.sort_values("sequence", ignore_index=True)
    in_twin = np.arange(split.sequences.shape[0])
    in_twin[slots["sequence"]] = slots["reserve"]
    return Swaps(slots, controls, in_twin[split.batches])
