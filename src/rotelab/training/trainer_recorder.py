"""The recorder for transformers' Trainer and its subclasses, such as TRL's SFTTrainer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from transformers import TrainerCallback

from rotelab.errors import require
from rotelab.training.recording import Recording

KEPT = ("input_ids", "labels", "attention_mask", "position_ids")


class TrainerRecorder(TrainerCallback):
    """Records what each optimizer step of a Trainer consumes, for `rotelab profile run=FOLDER`.

    It watches the model's own forward pass, so it is right for any sampler, collator or packing, and it changes no
    bit of the training. It keeps the weights of step 0, of the last step and of each step that the Trainer saves.

    Args:
        folder: Where the record goes. To resume training, give the same one again.
        held_out: Examples that are never trained on, in the form of the training set. See `rotelab.hold_out`.
        every: Score a sample every so many steps, as training goes. Only the first and last weights are then kept.
        save_every: Keep the weights every so many steps, and not when the Trainer saves.
        sample: With `every`, how many training examples to score, and held-out ones at most. Or the examples.
        outcomes: With `every`, what to measure, as for `rotelab.score`.

    Example:
        >>> train, held_out = rotelab.hold_out(dataset, share=0.1, seed=0)
        >>> Trainer(model, args, train_dataset=train, callbacks=[rotelab.TrainerRecorder("record", held_out)]).train()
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
    ) -> None:
        self.recording = Recording(folder, held_out, every, save_every, sample, outcomes)
        self._hook: Any = None
        self._lr = 0.0

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        require(
            not (args.deepspeed or args.fsdp or getattr(args, "parallelism_config", None)),
            "the recorder needs the whole model and whole sequences on each rank, so not FSDP, DeepSpeed or tensor or "
            "context parallelism",
        )
        model, loader = given["model"], given["train_dataloader"]
        self._stop_watching()
        self.recording.begin(model, state.global_step, loader.dataset, loader.collate_fn, given.get("processing_class"))
        self._hook = model.register_forward_pre_hook(self._watch, with_kwargs=True)

    @torch.compiler.disable
    def _watch(self, model: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if not (model.training and torch.is_grad_enabled()):
            return
        given = dict(zip(KEPT[:1], arguments, strict=False)) | keywords
        batch = {name: given[name].detach() for name in KEPT if given.get(name) is not None}
        require("input_ids" in batch, "the recorder needs input_ids, and the model was given none")
        if "labels" not in batch:
            _read_targets_off_gradient(model, batch)
        self.recording.add(batch)

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._lr = float(given["optimizer"].param_groups[0]["lr"])

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # A step that overflowed in half precision is counted, but changed nothing.
        skipped = getattr(given["optimizer"], "step_was_skipped", False)
        self.recording.end_step(state.global_step, self._lr, skipped=skipped)
        if state.global_step >= state.max_steps:
            self.recording.save_last()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.recording.follows_trainer:
            self.recording.save()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._stop_watching()
        if not args.load_best_model_at_end:  # The model would by now hold an earlier step's weights.
            self.recording.save_last()
        self.recording.finish()

    def _stop_watching(self) -> None:
        if self._hook:
            self._hook.remove()
        self._hook = None


def _read_targets_off_gradient(model: Any, batch: dict[str, torch.Tensor]) -> None:
    """Label smoothing and custom losses keep the labels from the model. The logits' gradient shows which counted."""

    def note(gradient: torch.Tensor) -> None:
        batch["loss_mask"] = functional.pad(gradient.ne(0).any(dim=-1), (1, -1))

    def watch_logits(_: Any, __: Any, output: Any) -> None:
        hook.remove()
        output["logits"].register_hook(note)

    hook = model.register_forward_hook(watch_logits)
