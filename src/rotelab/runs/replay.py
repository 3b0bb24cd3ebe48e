"""Replays the order of a transformers Trainer from its arguments, and checks it against what the Trainer logged."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy import torch

from rotelab.data.order import order_table
from rotelab.errors import InputError, require
from rotelab.runs.trainer_folder import ARGUMENTS, STATE, TrainerFolder

HOW_TO_RECORD = (
    "Give the order with corpus.order=, or train with callbacks=[rotelab.TrainerRecorder(FOLDER)] and use run=FOLDER"
)
FITS_ANY_ORDER = "its total_flos would fit any order: all batches had one shape, or it was saved too seldom"
PADDING_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
FLOS_TOLERANCE = 1e-6  # Ranks add their counts in float32.


@dataclass(frozen=True)
class Loader:
    """How a Trainer cut a data set into optimizer steps."""

    seed: int | None  # None: the data set's own order.
    batch_size: int  # Of one rank's micro-batch.
    accumulation: int
    ranks: int
    drop_last: bool

    @property
    def step_size(self) -> int:
        """Rows in a full optimizer step."""
        return self.batch_size * self.accumulation * self.ranks

    def rounds(self, rows: int) -> int:
        """Micro-batches that each rank takes in an epoch."""
        size = self.batch_size * self.ranks
        return rows // size if self.drop_last else -(-rows // size)

    def epoch_steps(self, rows: int) -> int:
        """Optimizer steps in an epoch. The last may be short."""
        return max(1, -(-self.rounds(rows) // self.accumulation))

    def epoch_at(self, step: int, rows: int) -> float:
        """The fractional epoch that the Trainer reports after an optimizer step."""
        epoch, done = divmod(step - 1, self.epoch_steps(rows))
        return epoch + min(1, (done + 1) * self.accumulation / max(self.rounds(rows), 1))

    def replay(self, rows: int, last_step: int) -> pd.DataFrame:
        """Each use of a row up to `last_step`: step, slot, sequence (the row), and micro-batch."""
        rounds, steps, epochs = self.rounds(rows), self.epoch_steps(rows), []
        require(rounds, f"{rows:,} rows do not fill one batch")
        # Several ranks fill their last micro-batches from the start of the same epoch.
        used = rounds * self.batch_size * self.ranks if self.drop_last or self.ranks > 1 else rows
        for epoch in range(-(-last_step // steps)):
            order = np.arange(rows)
            if self.seed is not None:
                order = torch.randperm(rows, generator=torch.Generator().manual_seed(self.seed + epoch)).numpy()
            place = np.arange(used)
            table = order_table(epoch * steps + place // self.step_size + 1, np.resize(order, used))
            epochs.append(table.assign(micro_batch=epoch * rounds * self.ranks + place // self.batch_size))
        table = pd.concat(epochs, ignore_index=True)
        return table[table["step"] <= last_step]


def replay_order(folder: TrainerFolder, lengths: np.ndarray) -> tuple[pd.DataFrame, Loader, str | None]:
    """Replays the order of rows with these stored `lengths`. Also returns the loader, and why the log may be silent."""
    try:
        loader, state = read_loader(folder), folder.last_state
        require_same_epochs(folder, loader, len(lengths))
        table = loader.replay(len(lengths), state["global_step"])
        doubt = _check_tokens(folder, table, lengths)
    except InputError as error:
        raise InputError(
            f"the order of the Trainer in {folder.path} cannot be replayed: {error}. {HOW_TO_RECORD}"
        ) from error
    return table.drop(columns="micro_batch"), loader, doubt


def read_loader(folder: TrainerFolder, *, any_order: bool = False) -> Loader:
    """The loader that the saved arguments describe. Unless `any_order`, one that cannot be replayed is refused."""
    saved = folder.arguments()
    require(saved, f"it has no {ARGUMENTS}, which holds the seed")
    loaders = {_loader_of(arguments, any_order) for arguments in saved}
    require(len(loaders) == 1, "its checkpoints differ in seed, batch size or ranks, so they are not of one run")
    (loader,) = loaders
    for state in folder.states.values():
        size = state.get("train_batch_size") or loader.batch_size
        require(size == loader.batch_size, f"its batch size changed from {loader.batch_size} to {size}")
    return loader


def _loader_of(arguments: dict[str, Any], any_order: bool) -> Loader:
    accelerate = arguments.get("accelerator_config") or {}
    strategy = "group_by_length" if arguments.get("group_by_length") else arguments.get("train_sampling_strategy")
    unsupported = {
        f"train_sampling_strategy={strategy}": strategy not in (None, "random", "sequential"),
        "ignore_data_skip": arguments.get("ignore_data_skip"),
        "dataloader_in_order=False": arguments.get("dataloader_in_order") is False,
        "split_batches": accelerate.get("split_batches"),
        "dispatch_batches": accelerate.get("dispatch_batches"),
        "even_batches=False": accelerate.get("even_batches") is False,
        "a sampler that is not seeded by epoch": not accelerate.get("use_seedable_sampler"),
        "tensor or context parallelism": arguments.get("parallelism_config"),
    }
    for setting, used in unsupported.items():
        require(any_order or not used, f"it was trained with {setting}")
    seed = arguments["seed"] if arguments.get("data_seed") is None else arguments["data_seed"]
    return Loader(
        seed=None if strategy == "sequential" else seed,
        batch_size=arguments["per_device_train_batch_size"] * max(1, arguments.get("_n_gpu") or 0),
        accumulation=arguments["gradient_accumulation_steps"],
        ranks=(arguments.get("distributed_state") or {}).get("num_processes", 1),
        drop_last=bool(arguments.get("dataloader_drop_last")),
    )


def require_same_epochs(folder: TrainerFolder, loader: Loader, rows: int) -> None:
    """Refuses a number of rows that would not have given the epochs in the Trainer's states."""
    for step, state in folder.states.items():
        if step and state.get("epoch"):
            expected = loader.epoch_at(step, rows)
            require(
                abs(expected - state["epoch"]) < 1e-9 * max(1, expected),
                f"{rows:,} rows at {loader.step_size:,} a step would reach epoch {expected:.5g} at step {step:,}, but "
                f"{STATE} says {state['epoch']:.5g}, so this is not the very data set that the Trainer was given",
            )


def _check_tokens(folder: TrainerFolder, table: pd.DataFrame, lengths: np.ndarray) -> str | None:
    """Refuses an order that the Trainer's count of operations contradicts. If that cannot confirm it, says why.

    It counts every token that is fed, padding too.
    So with unequal lengths, a wrong seed or a row too few shows in `total_flos`, whichever way batches were padded.
    """
    flos = pd.Series({step: state.get("total_flos") or 0 for step, state in folder.states.items()}, dtype=float)
    flos = flos[flos > 0].sort_index()
    if flos.empty:
        return f"its {STATE} has no total_flos"
    batches = table.assign(length=lengths[table["sequence"]]).groupby(["step", "micro_batch"])["length"]
    sizes, longest = batches.size(), batches.max()
    fed = [sizes]  # Padded to one length throughout.
    for multiple in PADDING_MULTIPLES:
        fed += [sizes * -(-longest // multiple) * multiple, -(-batches.sum() // multiple) * multiple]
    for tokens in fed:
        per_token = flos / tokens.groupby("step").sum().cumsum()[flos.index] / 6  # The model's parameters.
        if np.allclose(per_token, per_token.iloc[-1].round(), rtol=FLOS_TOLERANCE, atol=0):
            return FITS_ANY_ORDER if tokens is sizes else None
    raise InputError(
        f"the replayed batches do not hold the tokens that total_flos in {STATE} counts, so corpus.path is not what "
        "the Trainer was given, row for row, or the script changed the seed, the sampler or the lengths"
    )
