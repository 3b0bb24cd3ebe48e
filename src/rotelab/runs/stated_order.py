"""Settles the order of somebody's run. An order is recorded, replayed or stated, and never assumed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rotelab.data.megatron import index_maps_beside
from rotelab.data.order import LoggedOrder, Order, SequentialOrder, read_order, unpack_order
from rotelab.data.sources import OpenSequences
from rotelab.errors import InputError, require, require_at_least
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.replay import Loader, read_loader, replay_order, require_same_epochs
from rotelab.runs.trainer_folder import STATE, TrainerFolder

SEQUENTIAL = "sequential"
NOT_STATED = (
    "nothing says when the model saw each sequence: give corpus.batch_size=, the sequences in one optimizer step, if "
    "the file is in training order, or else corpus.order="
)
GAPS = (
    "The order lists nothing for {:,} of its {:,} optimizer steps. The {:,} sequences that it never names count as "
    "never trained on, which is wrong if those steps used any."
)
UNCONFIRMED = (
    "The Trainer's log cannot confirm the replayed order, as {}. A file whose rows are in another order than the "
    "Trainer's data set would give a flat profile."
)


@dataclass(frozen=True)
class SettledOrder:
    """An order and where it came from, or why there is none."""

    order: Order | None
    provenance: dict[str, Any] = field(default_factory=dict)
    why_not: str = NOT_STATED
    is_replayed: bool = False
    notes: Sequence[str] = ()


def settle_order(
    sequences: OpenSequences, path: Path | None, stated: Any, batch_size: int | None, trainer: TrainerFolder | None
) -> SettledOrder:
    """The order that the user `stated`, the file's own, or the Trainer's. `path` is the sequences' file, if any."""
    require_at_least("corpus.batch_size", batch_size, 1)
    is_sequential = isinstance(stated, str) and stated == SEQUENTIAL
    if stated is not None and not is_sequential:
        table = read_order(stated, sequences.rows)
        order = _logged(table, sequences)
        gaps = order.last_step - table["step"].nunique()
        notes = [GAPS.format(gaps, order.last_step, len(order.unseen))] if gaps and len(order.unseen) else []
        return SettledOrder(order, {"from": "a table"}, notes=notes)
    if is_sequential or batch_size:
        _require_file_order(sequences, path, trainer, is_sequential)
        if trainer:
            return SettledOrder(_trainers_file_order(sequences, batch_size, trainer), {"from": "the file"})
        require(batch_size, "corpus.order=sequential needs corpus.batch_size=, the sequences in one optimizer step")
        return SettledOrder(_sequential(sequences, batch_size or 0), {"from": "the file"})
    if trainer is None:
        return SettledOrder(None)
    lengths = (
        np.full(sequences.rows, sequences.source.shape[1]) if sequences.row_lengths is None else sequences.row_lengths
    )
    try:
        table, loader, doubt = replay_order(trainer, lengths)
    except InputError as error:
        return SettledOrder(None, why_not=str(error))
    provenance = {"from": "a replay of the Trainer", **vars(loader), "confirmed": not doubt}
    notes = [UNCONFIRMED.format(doubt)] if doubt else []
    return SettledOrder(_logged(table, sequences), provenance, is_replayed=True, notes=notes)


def require_order_of(checkpoints: Sequence[Checkpoint], order: Order, *, named: bool = True) -> None:
    """Refuses an order that ends before the last checkpoint or, if `named`, is not the one in a toy's config."""
    last = checkpoints[-1]
    require(
        order.last_step >= (last.step or 0),
        f"the order has {order.last_step:,} optimizer steps, but there is a checkpoint of step {last.step or 0:,}. "
        "Check corpus.batch_size, give corpus.order= if sequences were seen twice, or choose earlier model.steps=",
    )
    if named and not last.base and (recorded := last.config().get("rotelab_order")) is not None:
        require(
            order.has_digest(recorded),
            f"{last.name} was trained in another order than the one given: use run=, with the folder that train wrote",
        )


def _require_file_order(
    sequences: OpenSequences, path: Path | None, trainer: TrainerFolder | None, is_stated: bool
) -> None:
    """Refuses to take the file's order where something shows that training had another."""
    require(
        not getattr(sequences.source, "is_documents", False),
        f"{path} holds documents, not sequences in training order. Pythia's sequences are in "
        "EleutherAI/pile-standard-pythia-preshuffled and EleutherAI/pile-deduped-pythia-preshuffled",
    )
    if is_stated:
        return
    say_so = "If the file was already put in training order, say so with corpus.order=sequential"
    if trainer:
        raise InputError(
            f"{trainer.path} is a Trainer's folder, and a Trainer shuffles. To replay its order, leave "
            f"corpus.batch_size out. {say_so}"
        )
    if maps := index_maps_beside(path) if path else []:
        raise InputError(
            f"{maps[0].name} lies beside {path}, so Megatron shuffled it: use corpus=megatron, which reads that order. "
            f"{say_so}"
        )


def _trainers_file_order(sequences: OpenSequences, batch_size: int | None, trainer: TrainerFolder) -> Order:
    """The file's order, with the Trainer's own step size. Past the file's end, the Trainer must have begun it again."""
    rows, last_step = sequences.rows, max(trainer.states, default=0)
    if trainer.arguments():
        loader = read_loader(trainer, any_order=True)
        require(
            batch_size in (None, loader.step_size),
            f"the Trainer took {loader.step_size} sequences in an optimizer step ({loader.batch_size} a device, "
            f"{loader.accumulation} accumulated, {loader.ranks} ranks), not corpus.batch_size={batch_size}",
        )
        if loader.seed is None and last_step > loader.epoch_steps(rows):
            require_same_epochs(trainer, loader, rows)
            return _logged(loader.replay(rows, last_step), sequences)
        return _sequential(sequences, loader.step_size)
    require(batch_size, "corpus.order=sequential needs corpus.batch_size=, the sequences in one optimizer step")
    loader = Loader(None, batch_size or 0, 1, 1, False)
    if last_step and (epoch := trainer.last_state.get("epoch")):
        require(
            abs(last_step / epoch - loader.epoch_steps(rows)) <= 1,
            f"{STATE} shows about {rows * epoch / last_step:.3g} of these {rows:,} sequences in an optimizer step, not "
            f"corpus.batch_size={batch_size}. It is the device's batch size times the accumulation and the ranks",
        )
    return _sequential(sequences, loader.step_size)


def _sequential(sequences: OpenSequences, batch_size: int) -> Order:
    order = SequentialOrder(sequences.rows, batch_size)
    return order if sequences.row is None else _logged(order.table(), sequences)


def _logged(table: Any, sequences: OpenSequences) -> LoggedOrder:
    return LoggedOrder(
        table if sequences.row is None else unpack_order(table, sequences.row), sequences.source.shape[0]
    )
