"""Runs Lightning over a training spec: logs each batch as it is consumed, saves checkpoints, and resumes."""

import logging
import math
import os
import shutil
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightning.pytorch as lightning
import numpy as np
import pandas as pd
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from rotelab.data.order import LoggedOrder, order_table
from rotelab.data.sequences import SequenceSource
from rotelab.environment import kept_environment, logging_level
from rotelab.errors import require
from rotelab.progress import Advance, progress
from rotelab.scoring.loading import device_for, quieten_transformers
from rotelab.storage.cache import atomic, write_json
from rotelab.storage.limits import require_disk, require_memory
from rotelab.training.module import LanguageModel, initial_model, toy_config
from rotelab.training.resume import RESUME, checkpoint_digest, load_resume_state, save_resume_state
from rotelab.training.spec import Observer, TrainingSpec

# Up to this width, two halves of a batch on one thread each are as fast as all cores on the whole,
# and give the same bits however many cores a launcher leaves.
HALVED_WIDTH = 96


@dataclass(frozen=True)
class _Batches:
    sequences: SequenceSource
    batches: np.ndarray

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.batches:
            yield {"tokens": torch.from_numpy(self.sequences.take(batch).array.astype(np.int64)), "sequences": batch}


@dataclass
class _Log:
    threads: int
    sequences: list[list[int]] = field(default_factory=list)
    history: list[tuple[int, float, float]] = field(default_factory=list)
    checkpoints: dict[int, str] = field(default_factory=dict)  # The digest of each one saved so far.


class _Recorder(lightning.Callback):
    def __init__(self, spec: TrainingSpec, folder: Path, record: _Log, observe: Observer, advance: Advance) -> None:
        self.spec, self.folder, self.record = spec, folder, record
        self.observe, self.advance = observe, advance
        self.steps = set(spec.trainer.checkpoint_steps)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        step, loss = len(self.record.history) + 1, outputs["loss"].item()
        require(math.isfinite(loss), f"the training loss is not finite at step {step}: lower trainer.lr")
        self.record.sequences.append(outputs["sequences"].tolist())
        self.record.history.append((step, loss, outputs["lr"]))
        self.observe(*self.record.history[-1])
        self.advance(1)
        if step in self.steps:
            self.record.checkpoints[step] = _save_checkpoint(module.model, self.spec, self.folder, step)
            state = {"model": module.model.state_dict(), "optimizer": module.optimizer.state_dict()}
            save_resume_state(self.folder, {**state, "log": vars(self.record)})


@kept_environment()
@quieten_transformers()
def fit(spec: TrainingSpec, folder: Path, observe: Observer) -> int:
    """Trains into `folder`, from where a killed job stopped. Returns the number of optimizer steps that it made."""
    device = device_for(spec.trainer.accelerator)
    _require_room(spec, folder, device)
    end_id = spec.tokenizer.end_id if spec.tokenizer else None
    config = toy_config(spec.model, spec.vocabulary, spec.rows.shape[1], end_id)
    config.rotelab_order = LoggedOrder(order_table(spec.batches), 0).digest
    model = initial_model(config, spec.seed)
    halved = device.type == "cpu" and spec.model.width <= HALVED_WIDTH

    for draft in list(folder.rglob(".draft-*")):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)
    if state := load_resume_state(folder, spec.trainer.checkpoint_steps):
        model.load_state_dict(state["model"])
        log, optimizer_state = _Log(**state["log"]), state["optimizer"]
    else:
        log = _Log(threads=1 if halved else torch.get_num_threads())
        optimizer_state = None
        log.checkpoints[0] = _save_checkpoint(model, spec, folder, 0)
    for entry in log.history:
        observe(*entry)

    done = len(log.history)
    with (
        _repeatable(log.threads),
        progress("Training", len(spec.batches) - done) as advance,
        ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as helper,
    ):
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=1,  # Several would reshuffle and repeat sequences.
            plugins=[LightningEnvironment()],  # Under SLURM, Lightning would take over the requeue signal.
            max_epochs=1,
            gradient_clip_val=spec.trainer.clip or None,
            callbacks=[_Recorder(spec, folder, log, observe, advance)],
            barebones=True,
        )
        module = LanguageModel(model, spec.trainer, done, optimizer_state, helper if halved else None)
        trainer.fit(module, _Batches(spec.rows, spec.batches[done:]))

    order_table(np.array(log.sequences)).to_parquet(folder / "order.parquet")
    pd.DataFrame(log.history, columns=["step", "loss", "lr"]).to_parquet(folder / "training.parquet")
    write_json(
        folder / "environment.json",
        {"device": device.type, "threads": log.threads, "torch": torch.__version__},
    )
    (folder / RESUME).unlink()
    return len(log.history) - done


def _require_room(spec: TrainingSpec, folder: Path, device: torch.device) -> None:
    toy, tokens = spec.model, spec.trainer.batch_size * spec.rows.shape[1]
    weights = 4 * toy.width * (12 * toy.width * toy.layers + 2 * spec.vocabulary)
    activations = 4 * tokens * (3 * spec.vocabulary + 16 * toy.width * toy.layers)
    memory = 4 * weights + activations if device.type == "cpu" else weights
    require_memory(memory, "training", "choose a smaller model, trainer.batch_size or corpus.length")
    left = len(spec.trainer.checkpoint_steps) - len(list(folder.glob("checkpoints/step*")))
    require_disk(folder, (left + 3) * weights, f"keeping {left:,} checkpoints")


def _save_checkpoint(model: Any, spec: TrainingSpec, folder: Path, step: int) -> str:
    with atomic(folder / "checkpoints" / f"step{step}") as draft:
        model.save_pretrained(draft)
        if spec.tokenizer:
            spec.tokenizer.save(draft)
    return checkpoint_digest(folder, step)


@contextmanager
def _repeatable(threads: int) -> Iterator[None]:
    """Makes training repeatable and quiet, and turns Lightning's ways of stopping back into failures."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.set_num_threads(threads)
    torch.use_deterministic_algorithms(torch.cuda.is_available())
    try:
        with (
            warnings.catch_warnings(),
            logging_level("lightning.pytorch", logging.ERROR),
            logging_level("lightning.fabric", logging.ERROR),
        ):
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except SystemExit as stop:
        raise (stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else SystemExit(143)) from None
    finally:
        torch.set_num_threads(before[0])
        torch.use_deterministic_algorithms(before[1], warn_only=warn_only)
