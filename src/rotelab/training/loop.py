"""Runs Lightning over a training spec: with the recorder that users have, and an exact resume."""

import logging
import math
import os
import shutil
import signal
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lightning.pytorch as lightning
import numpy as np
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from rotelab.data.order import LoggedOrder
from rotelab.data.sequences import SequenceSource
from rotelab.environment import kept_environment, logging_level
from rotelab.errors import require
from rotelab.progress import Advance, progress
from rotelab.scoring.loading import device_for, quieten_transformers
from rotelab.storage.cache import write_json
from rotelab.storage.limits import require_disk, require_memory
from rotelab.training import layout
from rotelab.training.lightning_recorder import LightningRecorder
from rotelab.training.module import LanguageModel, initial_model, toy_config
from rotelab.training.order_log import read_log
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


class _Resumable(lightning.Callback):
    """Reports each step, and saves what a resume needs once the recorder has saved a checkpoint."""

    def __init__(
        self, folder: Path, log: dict[str, Any], steps: list[int], observe: Observer, advance: Advance
    ) -> None:
        self.folder, self.kept, self.steps, self.observe, self.advance = folder, log, steps, observe, advance

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        step, loss = module.done + trainer.global_step, outputs["loss"].item()
        require(math.isfinite(loss), f"the training loss is not finite at step {step}: lower trainer.lr")
        self.observe(step, loss, outputs["lr"])
        self.advance(1)
        if step in self.steps[:-1]:
            digests = self.kept["checkpoints"]
            digests |= {at: checkpoint_digest(self.folder, at) for at in self.steps if at <= step and at not in digests}
            state = {"model": module.model.state_dict(), "optimizer": module.optimizer.state_dict()}
            save_resume_state(self.folder, {**state, "log": self.kept})


class _KeepSigterm(lightning.Callback):
    """Gives SIGTERM back to the program's handler. Lightning would stop on it, where submitit waits to requeue."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any) -> None:
        if callable(self.handler) and signal.getsignal(signal.SIGTERM) is not self.handler:
            signal.signal(signal.SIGTERM, self.handler)


@kept_environment()
@quieten_transformers()
def fit(spec: TrainingSpec, folder: Path, observe: Observer) -> int:
    """Trains into `folder`, from where a killed job stopped. Returns the number of optimizer steps that it made."""
    device = device_for(spec.trainer.accelerator)
    _require_room(spec, folder, device)
    end_id = spec.tokenizer.end_id if spec.tokenizer else None
    config = toy_config(spec.model, spec.vocabulary, spec.sequences.shape[1], end_id)
    config.rotelab_order = LoggedOrder.from_batches(spec.batches, 0).digest
    model = initial_model(config, spec.seed)
    halved = device.type == "cpu" and spec.model.width <= HALVED_WIDTH

    log, optimizer_state = _take_up(spec, folder, model, observe)
    done, log["threads"] = (
        max(log["checkpoints"], default=0),
        log.get("threads", 1 if halved else torch.get_num_threads()),
    )
    recorder = LightningRecorder(
        folder,
        save_every=spec.trainer.checkpoint_every,
        read_batch=itemgetter("sequences"),
        tokenizer=spec.tokenizer and SimpleNamespace(save_pretrained=spec.tokenizer.save),
    )
    recorder.earlier_steps = done
    with (
        _repeatable(log["threads"]),
        progress("Training", len(spec.batches) - done) as advance,
        ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as helper,
    ):
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=1,  # Several would reshuffle and repeat sequences.
            plugins=[LightningEnvironment()],  # Under SLURM, Lightning would take over the requeue signal.
            max_epochs=1,
            gradient_clip_val=spec.trainer.clip or None,
            callbacks=[
                _KeepSigterm(),
                recorder,
                _Resumable(folder, log, spec.trainer.checkpoint_steps, observe, advance),
            ],
            barebones=True,
        )
        module = LanguageModel(model, spec.trainer, done, optimizer_state, helper if halved else None)
        trainer.fit(module, _Batches(spec.sequences, spec.batches[done:]))

    environment = {"device": device.type, "threads": log["threads"], "torch": torch.__version__}
    write_json(folder / "environment.json", environment)
    for name in (RESUME, layout.MARK):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / layout.LOG)
    return len(spec.batches) - done


def _take_up(spec: TrainingSpec, folder: Path, model: Any, observe: Observer) -> tuple[dict[str, Any], Any]:
    """Loads the weights that a killed job left, and returns its log and optimizer state. Or else empties the folder."""
    for draft in list(folder.rglob(".draft-*")):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)
    state, history = load_resume_state(folder), read_log(folder / layout.LOG).history
    if state is None or not 0 < max(state["log"]["checkpoints"]) <= len(history):
        shutil.rmtree(folder)
        return {"checkpoints": {}}, None
    model.load_state_dict(state["model"])
    for step in history.head(max(state["log"]["checkpoints"])).itertuples(index=False):
        observe(*step)
    return state["log"], state["optimizer"]


def _require_room(spec: TrainingSpec, folder: Path, device: torch.device) -> None:
    toy, tokens = spec.model, spec.trainer.batch_size * spec.sequences.shape[1]
    weights = 4 * toy.width * (12 * toy.width * toy.layers + 2 * spec.vocabulary)
    activations = 4 * tokens * (3 * spec.vocabulary + 16 * toy.width * toy.layers)
    memory = 4 * weights + activations if device.type == "cpu" else weights
    require_memory(memory, "training", "choose a smaller model, trainer.batch_size or corpus.length")
    left = len(spec.trainer.checkpoint_steps) - len(list(folder.glob("checkpoints/step*")))
    require_disk(folder, (left + 3) * weights, f"keeping {left:,} checkpoints")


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
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise SystemExit(stop.code or 143) from None  # Lightning's status for SIGTERM is 0. submitit requeues on 144.
    finally:
        torch.set_num_threads(before[0])
        torch.use_deterministic_algorithms(before[1], warn_only=warn_only)
