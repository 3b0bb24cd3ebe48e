"""What a recorder or `rotelab train` wrote, as a `TrainingRun`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import parquet

from rotelab.data.cohorts import label_sequences
from rotelab.data.examples import as_sequences
from rotelab.data.order import LoggedOrder
from rotelab.data.sequences import Sequences
from rotelab.data.sources import TokenFormat
from rotelab.errors import InputError, require
from rotelab.runs.copies import with_copies_merged, with_untrained
from rotelab.runs.run import Sample, TrainingRun
from rotelab.runs.saved import OTHER_COPIES, saved_model, with_held_out, with_sequences
from rotelab.runs.stated_order import require_order_of
from rotelab.runs.steps import choose_steps, is_final
from rotelab.storage.cache import Cache, read_json
from rotelab.training import layout
from rotelab.training.order_log import number_distinct, read_log


def is_recorded(folder: Path) -> bool:
    """Whether a recorder or `rotelab train` wrote this folder."""
    return (folder / layout.MARK).is_file() or all(
        (folder / name).exists() for name in (layout.CHECKPOINTS, layout.ORDER)
    )


def recorded_run(
    folder: Path, cache: Cache, sequences: Any, held_out: Any, form: TokenFormat, **chosen: Any
) -> TrainingRun:
    """Opens the folder. `chosen` holds arguments of `saved_model`, and `held_out` replaces the folder's own."""
    scores = _read_scores(folder, chosen)
    if scores is not None and not is_final(chosen.get("steps")):
        chosen |= {"steps": None, "skip": None}
    run = saved_model(folder / layout.CHECKPOINTS, cache, **chosen)
    if (folder / layout.MARK).is_file():
        require(sequences is None, f"{folder} holds its own sequences, so leave corpus.path out")
        run, history = _from_log(run, folder, scores)
        if held_out is not None:
            require(scores is None, f"{folder} was scored as it trained, so it can take no other held-out sequences")
            run = with_copies_merged(with_held_out(run, held_out, form))
    else:
        if sequences is None:
            sequences = folder / (layout.SEQUENCES if (folder / layout.SEQUENCES).exists() else layout.ARRAY)
            require(sequences.exists(), f"{folder} holds no {layout.ARRAY}: name its token file with corpus.path=")
        if held_out is None and (folder / layout.HELD_OUT_NUMBERS).exists():
            held_out = folder / layout.HELD_OUT_NUMBERS
        # `train` writes its sequences without padding, and trains on every token of an array, whatever its id.
        form = replace(form, padding="none")
        run = with_sequences(run, sequences, folder / layout.ORDER, None, held_out, form)
        history = pd.read_parquet(folder / layout.HISTORY)
    rate = history.set_index("step")["lr"].dropna()
    known = {"learning_rate": rate, "metrics": {"learning_rate": rate.max()}} if len(rate) else {}
    return replace(run, name=str(folder), **known)


def _from_log(run: TrainingRun, folder: Path, scores: pd.DataFrame | None) -> tuple[TrainingRun, pd.DataFrame]:
    """Numbers the sequences in order of first use, and then those that were never used."""
    require(
        read_json(folder / layout.MARK)["format"] <= layout.FORMAT, f"{folder} was written by a later rotelab: upgrade"
    )
    log = read_log(folder / layout.LOG)
    if log.sequences is None:
        raise InputError(f"{folder} has recorded no optimizer step")
    held_out, sample = (_read_sequences(folder / name) for name in (layout.HELD_OUT, layout.SAMPLE))
    numbers, sequences = number_distinct(Sequences.concatenate([log.sequences, held_out, sample]))
    _, held_ids, sample_ids = np.split(numbers, np.cumsum([len(log.sequences), len(held_out)]))
    order = LoggedOrder(log.order, len(sequences))
    require_order_of(run.checkpoints, order, named=False)
    run = replace(
        run,
        sequences=sequences,
        order=order,
        is_renumbered=True,
        notes=[*run.notes, OTHER_COPIES],
        provenance=run.provenance
        | {"corpus": {"source": sequences.digest, "length": sequences.shape[1]}, "order": {"from": "a recorder"}},
    )
    run = with_untrained(run, held_ids, None)
    if scores is None:
        return run, log.history
    scores = scores.assign(sequence=sample_ids[scores["sequence"]]).drop_duplicates(["sequence", "step"])
    require(order.last_step >= scores["step"].max(), f"the log in {folder} ends before its scores do: it is damaged")
    table = label_sequences(order, np.unique(scores["step"]).tolist(), np.unique(sample_ids))
    return replace(run, scores=scores, sample=Sample(table, sequences.take(table["sequence"].to_numpy()))), log.history


def _read_sequences(path: Path) -> Sequences:
    return as_sequences(parquet.read_table(path) if path.exists() else [])


def _read_scores(folder: Path, chosen: dict[str, Any]) -> pd.DataFrame | None:
    """The scores that were taken during training, at the chosen steps. `sequence` is the place in the sample."""
    paths = {int(path.stem.removeprefix("step")): path for path in folder.glob(f"{layout.SCORES}/step*.parquet")}
    if not paths:
        return None
    steps = None if is_final(chosen.get("steps")) else chosen.get("steps")
    wanted = choose_steps(f"the sample that {folder} scored", sorted(paths), steps, chosen.get("skip"))
    tables = {step: pd.read_parquet(paths[step]) for step in wanted}
    return pd.concat(tables, names=["step", "sequence"]).reset_index()
