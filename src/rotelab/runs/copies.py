"""Takes a fine-tune's identical examples as one sequence, which has an exposure for each copy."""

from dataclasses import replace

import numpy as np

from rotelab.data.order import LoggedOrder, MergedOrder
from rotelab.data.sequences import first_copies
from rotelab.runs.run import TrainingRun


def with_copies_merged(run: TrainingRun) -> TrainingRun:
    """Returns the run with each set of identical sequences known by the first one's number."""
    order = run.order
    assert isinstance(order, LoggedOrder)
    originals, used = first_copies(run.sequences), np.unique(order.table["sequence"])
    if np.array_equal(originals, np.arange(len(originals))):
        return run
    notes = list(run.notes)
    if copies := len(used) - len(np.unique(originals[used])):
        notes.append(
            f"{copies:,} of the {len(used):,} trained examples are exact copies of others. Identical examples are one "
            "sequence, under the first one's number, with an exposure for each copy."
        )
    run = replace(run, order=MergedOrder(order.table, originals), notes=notes)
    return run if run.held_out is None else with_untrained(run, originals[run.held_out], run.last_step)


def with_untrained(run: TrainingRun, held_out: np.ndarray, step: int | None) -> TrainingRun:
    """Returns the run with these held-out sequences, but for any that were trained on by `step`, or at all."""
    is_trained = run.known_order().first_step(held_out) <= (step or run.known_order().last_step)
    note = f"{is_trained.sum():,} held-out examples were trained on too, and so are no controls."
    return replace(
        run,
        held_out=None if is_trained.all() else np.unique(held_out[~is_trained]),
        notes=[*run.notes, note] if is_trained.any() else run.notes,
    )
