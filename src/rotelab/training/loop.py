"""Runs Lightning over a training spec: with the recorder that users have, and an exact resume."""

import logging
import math
import os
import shutil
import signal
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import lightning.pytorch as lightning
import torch
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from rotelab.data.order import LoggedOrder
from rotelab.environment import kept_environment, logging_level
from rotelab.errors import InputError, require
from rotelab.progress import Advance, progress
from rotelab.scoring.loading import device_for, quieten_transformers
from rotelab.storage.cache import write_json
from rotelab.training import layout
from rotelab.training.lightning_recorder import LightningRecorder
from rotelab.training.models import initial_model
from rotelab.training.module import LanguageModel, MicroBatches
from rotelab.training.order_log import read_log
from rotelab.training.resume import RESUME, checkpoint_digest, load_resume_state, save_resume_state
from rotelab.training.room import require_room
from rotelab.training.spec import Observer, TrainingSpec, plug_in

# Up to these widths, two halves of a batch on one thread each are as fast as any number of cores on the whole, and as
# two cores. They wait for each other once a step, and give the same bits however few cores a launcher leaves.
NARROW, HALVED_ON_TWO = 96, 256


class _Resumable(lightning.Callback):
    """Reports each step, and saves what a resume needs once the recorder has saved a checkpoint."""

    def __init__(
        self, folder: Path, log: dict[str, Any], callbacks: list[Any], observe: Observer, advance: Advance
    ) -> None:
        self.folder, self.kept, self.callbacks, self.observe, self.advance = folder, log, callbacks, observe, advance

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if (index + 1) % trainer.accumulate_grad_batches:
            return
        step, steps = module.done + trainer.global_step, module.spec.trainer.checkpoint_steps
        loss = outputs["loss"].item() * trainer.accumulate_grad_batches
        require(math.isfinite(loss), f"the training loss is not finite at step {step}: lower trainer.lr")
        self.observe(step, loss, module.optimizer.param_groups[0]["lr"])
        self.advance(1)
        if step in steps[:-1]:
            digests = self.kept["checkpoints"]
            digests |= {at: checkpoint_digest(self.folder, at) for at in steps if at <= step and at not in digests}
            weights = module.model.state_dict()
            if module.spec.lora_rank:  # The rest is the base's.
                weights = {name: weight for name, weight in weights.items() if "lora_" in name}
            state = {
                "model": weights,
                "optimizer": module.optimizer.state_dict(),
                "callbacks": [callback.state_dict() for callback in self.callbacks],
            }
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
    device, settings = device_for(spec.trainer.accelerator), spec.trainer
    require_room(spec, folder, device)
    model, callbacks = initial_model(spec), [_callback(given) for given in settings.callbacks]
    model.config.rotelab_order = LoggedOrder.from_batches(spec.batches, 0).digest

    log, optimizer_state = _take_up(spec, folder, model, callbacks, observe)
    done = max(log["checkpoints"], default=0)
    log |= _share_of_work(spec, device, log if done else spec.like)
    recorder = LightningRecorder(
        folder,
        save_every=settings.checkpoint_every,
        read_batch=itemgetter("sequences"),
        model=_saver(model) if spec.lora_rank else model,
        tokenizer=spec.tokenizer and SimpleNamespace(save_pretrained=spec.tokenizer.save),
    )
    recorder.earlier_steps = done
    with (
        _repeatable(log["threads"], device),
        progress("Training", len(spec.batches) - done) as advance,
        ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as helper,
    ):
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,  # Several would reshuffle and repeat sequences.
            plugins=[LightningEnvironment()],  # Under SLURM, Lightning would take over the requeue signal.
            max_epochs=1,
            precision=cast(Any, settings.precision),
            accumulate_grad_batches=settings.accumulate,
            gradient_clip_val=settings.clip or None,
            callbacks=[_KeepSigterm(), *callbacks, recorder, _Resumable(folder, log, callbacks, observe, advance)],
            logger=False,
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            enable_model_summary=False,
        )
        module = LanguageModel(model, spec, done, optimizer_state, helper if log["halved"] else None)
        trainer.fit(module, MicroBatches(spec, done))
    reached = done + trainer.global_step
    require(reached == settings.steps, f"a callback stopped training at step {reached}: lower trainer.steps instead")

    environment = {
        "device": device.type,
        "threads": log["threads"],
        "halved": log["halved"],
        "torch": torch.__version__,
    }
    write_json(folder / "environment.json", environment)
    for name in (RESUME, layout.MARK):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / layout.LOG)
    return len(spec.batches) - done


def _saver(adapted: Any) -> Any:
    """Saves only the adapter. Left to itself, peft would ask the Hub at each save whether the vocabulary has grown."""
    save = partial(adapted.save_pretrained, save_embedding_layers=False)
    return SimpleNamespace(config=adapted.config, save_pretrained=save)


def _share_of_work(spec: TrainingSpec, device: torch.device, like: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns the threads to train on, and whether a helper takes half of each batch. The last bits depend on both."""
    width = spec.toy.width if spec.toy and device.type == "cpu" else math.inf
    threads, can_halve = torch.get_num_threads(), _can_halve(spec)
    if like:
        return {"threads": like["threads"], "halved": can_halve and like.get("halved", width <= NARROW)}
    halved = can_halve and width <= (HALVED_ON_TWO if threads <= 2 else NARROW)
    return {"threads": 1 if halved or width <= NARROW else threads, "halved": halved}


def _can_halve(spec: TrainingSpec) -> bool:
    """Whether a step draws no random number, uses a built-in loss, and is one backward pass in float32."""
    trainer = spec.trainer
    is_plain = trainer.precision == "32-true" and trainer.accumulate == 1 and trainer.batch_size > 1
    return is_plain and isinstance(trainer.loss, str) and not spec.model.dropout


def _callback(given: Any) -> lightning.Callback:
    """A class or function gives each run a callback of its own."""
    callback = plug_in("trainer.callbacks", given)
    if callable(callback) and not isinstance(callback, lightning.Callback):
        callback = callback()
    require(isinstance(callback, lightning.Callback), f"trainer.callbacks takes Lightning callbacks, not {given!r:.60}")
    return callback


def _take_up(
    spec: TrainingSpec, folder: Path, model: Any, callbacks: list[Any], observe: Observer
) -> tuple[dict[str, Any], Any]:
    """Loads the state that a killed job left, and returns its log and optimizer state. Or else empties the folder."""
    for draft in list(folder.rglob(".draft-*")):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)
    state, history = load_resume_state(folder), read_log(folder / layout.LOG).history
    if state is None or not 0 < max(state["log"]["checkpoints"]) <= len(history):
        shutil.rmtree(folder)
        return {"checkpoints": {}}, None
    model.load_state_dict(state["model"], strict=not spec.lora_rank)
    for at, callback in enumerate(callbacks):
        callback.load_state_dict(state["callbacks"][at])
    for step in history.head(max(state["log"]["checkpoints"])).itertuples(index=False):
        observe(*step)
    return state["log"], state["optimizer"]


@contextmanager
def _repeatable(threads: int, device: torch.device) -> Iterator[None]:
    """Makes training repeatable and quiet, and turns Lightning's ways of stopping back into failures."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.set_num_threads(threads)
    torch.use_deterministic_algorithms(torch.cuda.is_available())
    try:
        with (
            warnings.catch_warnings(),
            torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type),
            logging_level("lightning.pytorch", logging.ERROR),
            logging_level("lightning.fabric", logging.ERROR),
        ):
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except MisconfigurationException as error:
        raise InputError(f"Lightning refuses these settings: {' '.join(str(error).split())}") from error
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise SystemExit(stop.code or 143) from None  # Lightning's status for SIGTERM is 0. submitit requeues on 144.
    finally:
        torch.set_num_threads(before[0])
        torch.use_deterministic_algorithms(before[1], warn_only=warn_only)
