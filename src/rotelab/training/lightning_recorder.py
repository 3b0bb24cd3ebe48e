"""The recorder for Lightning."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from rotelab.data.examples import COLUMNS
from rotelab.errors import InputError, require
from rotelab.training.recording import Recording


class LightningRecorder(Callback):
    """Records what each optimizer step of a Lightning run consumes, for `rotelab profile run=FOLDER`.

    The module must hold a transformers or PEFT model. Its weights are kept at step 0, at the last step, and whenever
    Lightning saves a checkpoint.

    Args:
        folder: Where the record goes. To resume training, give the same one again.
        held_out: Examples that are never trained on, in the form of the training set. See `rotelab.hold_out`.
        every: Score a sample every so many steps, as training goes. Only the first and last weights are then kept.
        save_every: Keep the weights every so many steps, and not when Lightning saves.
        sample: With `every`, how many training examples to score, and held-out ones at most. Or the examples.
        outcomes: With `every`, what to measure, as for `rotelab.score`.
        read_batch: Turns a batch into a mapping with `input_ids`, and perhaps `labels` and `attention_mask`. It is
            needed unless a batch is such a mapping already, or one tensor of ids.
        model: The model to save, if the module holds more than one.
        tokenizer: Is saved with the weights, so that reports can show text.

    Example:
        >>> trainer = lightning.Trainer(callbacks=[rotelab.LightningRecorder("record", held_out, save_every=100)])
    """

    def __init__(
        self,
        folder: str | Path,
        held_out: Any = None,
        every: int | None = None,
        *,
        save_every: int | None = None,
        sample: Any = 2000,
        outcomes: Sequence[Any] | None = None,
        read_batch: Callable[[Any], Any] | None = None,
        model: Any = None,
        tokenizer: Any = None,
    ) -> None:
        self.recording = Recording(folder, held_out, every, save_every, sample, outcomes)
        self.read_batch, self.model, self.tokenizer = read_batch or _usual_batch, model, tokenizer
        self.earlier_steps = 0  # Made before this fit, by a loop that resumes without Lightning's own checkpoints.
        self._lr: float | None = None
        self._is_training = False

    def on_train_start(self, trainer: Any, module: Any) -> None:
        strategy, loader = trainer.strategy, trainer.train_dataloader
        require(
            isinstance(strategy, SingleDeviceStrategy | DDPStrategy) and not isinstance(strategy, DeepSpeedStrategy),
            f"the recorder needs the whole model on each rank, so one device or DDP, not {type(strategy).__name__}",
        )

        def collate(examples: list[Any]) -> Any:
            require(hasattr(loader, "collate_fn"), "held_out= and every= need one DataLoader for training")
            return self.read_batch(loader.collate_fn(examples))

        model = _model_in(module) if self.model is None else self.model
        step = self.earlier_steps + trainer.global_step
        self.recording.begin(model, step, getattr(loader, "dataset", None), collate, self.tokenizer)
        self._is_training = True

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self.recording.add(_copied(self.read_batch(batch)))

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        self._lr = float(optimizer.param_groups[0]["lr"])

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        step = self.earlier_steps + trainer.global_step
        if step > self.recording.step:
            loss = outputs.get("loss") if isinstance(outputs, Mapping) else None
            # Lightning has divided it by the accumulation, and it is only the last micro-batch's.
            mean = torch.nan if loss is None else float(loss) * trainer.accumulate_grad_batches
            self.recording.end_step(step, torch.nan if self._lr is None else self._lr, mean)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if self._is_training and self.recording.follows_trainer:
            self.recording.save()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._is_training = False
        self.recording.save_last()
        self.recording.finish()


def _usual_batch(batch: Any) -> Any:
    if isinstance(batch, list | tuple) and len(batch) == 1:
        (batch,) = batch
    if (isinstance(batch, Mapping) and "input_ids" in batch) or isinstance(batch, torch.Tensor):
        return batch
    raise InputError(
        f"the recorder cannot tell where the tokens are in a batch that is a {type(batch).__name__}: give it "
        'read_batch=, such as lambda batch: {"input_ids": batch[0], "labels": batch[1]}'
    )


def _copied(batch: Any) -> Any:
    """A training step may change its batch in place."""
    if isinstance(batch, Mapping):
        return {name: _copied(batch[name]) for name in COLUMNS if name in batch}
    return batch.clone() if isinstance(batch, torch.Tensor) else batch


def _model_in(module: torch.nn.Module) -> Any:
    """The one outermost model that can save itself."""
    models: dict[str, Any] = {}
    for name, inner in module.named_modules():
        if hasattr(type(inner), "save_pretrained") and not any(name.startswith(f"{outer}.") for outer in models):
            models[name] = inner
    require(len(models) == 1, f"the module holds {len(models)} transformers models: give the recorder model=")
    return next(iter(models.values()))
