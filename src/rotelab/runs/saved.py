"""Somebody's checkpoints and their sequences, as a `TrainingRun`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rotelab.data.arrays import IDS_CHECKED
from rotelab.data.order import Order
from rotelab.data.packing import require_same_packing
from rotelab.data.padding import special_ids
from rotelab.data.sequences import Sequences, SequenceSource, evenly_spaced, first_copies
from rotelab.data.sources import JoinedSource, TokenFormat, open_sequences
from rotelab.errors import require
from rotelab.runs.audit import audit_shapes
from rotelab.runs.checkpoints import is_folder
from rotelab.runs.copies import with_copies_merged
from rotelab.runs.run import TrainingRun
from rotelab.runs.selection import choose_checkpoints, model_tokenizer, named_checkpoints
from rotelab.runs.stated_order import SettledOrder, require_order_of, settle_order
from rotelab.runs.steps import FINAL
from rotelab.runs.trainer_folder import find_trainer_folder
from rotelab.storage.cache import Cache

OTHER_COPIES = "Only each sequence's own place in the order is known. Its text may also have been seen in others."
INSPECTED = 2000  # Sequences that show how a set is packed, and how its sequences end.


def saved_model(
    checkpoints: str | Path | Mapping[int, Any],
    cache: Cache,
    steps: Any = None,
    skip: Any = None,
    base: str | None = None,
    tokenizer: str | None = None,
    stage: str | None = None,
) -> TrainingRun:
    """Opens checkpoints and their tokenizer as a run. `with_sequences` adds what it was trained on."""
    if isinstance(checkpoints, Mapping):
        require(steps is None and skip is None, "checkpoints already names its steps, so leave steps and skip out")
        path, chosen, notes = None, named_checkpoints(checkpoints, cache, base), list[str]()
        name = str(checkpoints[max(checkpoints)])
    else:
        name = path = str(checkpoints)
        chosen, notes = choose_checkpoints(path, cache, steps, skip, base, stage)
    audit_shapes(chosen)
    return TrainingRun(
        name=name,
        sequences=Sequences.from_array(np.empty((0, 1), np.int64)),
        order=None,
        checkpoints=chosen,
        cache=cache,
        find_tokenizer=partial(model_tokenizer, path, chosen, tokenizer, cache),
        notes=notes,
        provenance={"model": name},
    )


def released_beside(run: TrainingRun, path: str) -> TrainingRun:
    """Opens the final model at `path`, such as a control, with the run's cache and device."""
    return replace(saved_model(path, run.cache, FINAL), accelerator=run.accelerator)


def with_sequences(
    run: TrainingRun,
    sequences: Any,
    order: Any = None,
    batch_size: int | None = None,
    held_out: Any = None,
    form: TokenFormat | None = None,
) -> TrainingRun:
    """Adds the sequences that a model was trained on, their order and the held-out ones, and checks that they fit."""
    form, special = form or TokenFormat(), special_ids(run.checkpoints[-1].config())
    opened = open_sequences(sequences, run.cache, form, special)
    # A base is some other training's end, and may be a Trainer's checkpoint itself.
    trained = [checkpoint.origin for checkpoint in run.checkpoints if checkpoint.step != 0]
    trainer = find_trainer_folder(Path(run.name).expanduser() if is_folder(run.name) else None, trained)
    if trainer and not opened.labelled and form.padding == "auto" and trainer.may_mask_end_token():
        _require_no_end_token(evenly_spaced(opened.source, INSPECTED), special.boundaries)
    path = Path(sequences).expanduser() if isinstance(sequences, str | Path) else None
    settled = settle_order(opened, path, order, batch_size, trainer)
    if settled.order:
        # A Trainer that fine-tunes a toy keeps the toy's config, and with it the name of the toy's order.
        require_order_of(run.checkpoints, settled.order, named=trainer is None)
    run = replace(
        run,
        sequences=opened.source,
        order=settled.order,
        why_no_order=settled.why_not,
        learning_rate=trainer.learning_rate() if trainer else None,
        notes=[*run.notes, *(_order_notes(run, opened.source, settled) if settled.order else [])],
        provenance=run.provenance
        | {"corpus": {"source": opened.digest, "length": opened.source.shape[1]}, "order": settled.provenance},
    )
    if run.learning_rate is not None:
        run = replace(run, metrics={"learning_rate": run.learning_rate.max()})
    if held_out is not None:
        run = with_held_out(run, held_out, form, opened.row)
    return with_copies_merged(run) if settled.is_replayed else run


def _order_notes(run: TrainingRun, source: SequenceSource, settled: SettledOrder) -> list[str]:
    notes = [OTHER_COPIES]
    may_repeat = isinstance(source, Sequences) and not settled.is_replayed
    if may_repeat and (copies := source.shape[0] - len(np.unique(first_copies(source)))):
        notes = [
            f"{copies:,} of the {source.shape[0]:,} sequences are exact copies of others. Each counts as a "
            "sequence of its own, so an effect is that of one more copy."
        ]
    notes += settled.notes
    if first := run.checkpoints[0].step:
        notes.append(f"There is no step 0, so what step {first:,} had seen is left out. model.base= would give it.")
    return notes


def with_held_out(run: TrainingRun, given: Any, form: TokenFormat, row: np.ndarray | None = None) -> TrainingRun:
    """Adds held-out sequences: numbers of the corpus's rows, or new sequences, which are numbered on from its last.

    `row` holds each sequence's row, if the corpus is packed.
    """
    count, special = run.sequences.shape[0], special_ids(run.checkpoints[-1].config())
    rows = _as_numbers(given)
    # Beside a stream of ids, a flat array may be another stream. Its ids then repeat, as numbers of rows do not.
    if rows is not None and (not form.length or pd.Index(rows[:IDS_CHECKED].astype(np.int64)).is_unique):
        last = count - 1 if row is None else row[-1]
        require(len(rows) and rows.min() >= 0 and rows.max() <= last, f"held-out numbers must be from 0 to {last}")
        ids = np.unique(rows).astype(np.int64) if row is None else np.flatnonzero(np.isin(row, rows))
        _require_untrained(ids, run.order, run.last_step)
        return replace(run, held_out=ids)
    outside = open_sequences(given, run.cache, form, special).source
    inspected = evenly_spaced(run.sequences, INSPECTED), evenly_spaced(outside, INSPECTED)
    require_same_packing(*inspected, next(iter(special.boundaries), 0))
    return replace(
        run,
        sequences=JoinedSource(run.sequences, outside),
        held_out=count + np.arange(outside.shape[0]),
        provenance=run.provenance | {"held_out": outside.digest},
    )


def _require_no_end_token(some: Sequences, boundaries: Sequence[int]) -> None:
    last = some.tokens[some.offsets[1:][some.lengths > 0] - 1]
    for token in boundaries:
        require(
            (last == token).mean() < 0.5,
            f"the examples end in the id {token}, which also padded them, and have no labels to show whether the loss "
            f"saw it. DataCollatorForLanguageModeling hides it: add corpus.padding={token}. If your collator did not, "
            "add corpus.padding=none",
        )


def _as_numbers(given: Any) -> np.ndarray | None:
    """The row numbers that were given, or None if it was sequences."""
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        try:
            given = np.lib.format.open_memmap(path, mode="r")
        except ValueError, OSError:  # Not a .npy. The reader of sequences says what is wrong with it, if anything.
            return None
    if isinstance(given, set):
        given = sorted(given)
    require(getattr(given, "dtype", None) != np.bool_, "held_out takes row numbers, not a mask: use np.flatnonzero")
    is_flat = getattr(given, "ndim", 0) == 1 or (isinstance(given, Sequence) and all(map(np.isscalar, given)))
    return np.asarray(given) if is_flat and np.asarray(given).dtype.kind in "iu" else None


def _require_untrained(ids: np.ndarray, order: Order | None, last_step: int | None) -> None:
    if order:
        trained = ids[order.first_step(ids) <= (order.last_step if last_step is None else last_step)]
        require(not len(trained), f"held-out sequences were trained on, such as {trained[:3].tolist()}")
