"""The Lightning module that trains every model, and the batches that it is fed."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from rotelab.data.examples import IGNORED
from rotelab.data.shuffle import priority
from rotelab.training.losses import inputs_and_targets, make_loss
from rotelab.training.optimizers import make_optimizer
from rotelab.training.products import use_fast_products
from rotelab.training.spec import TrainingSpec


@dataclass(frozen=True)
class MicroBatches:
    """The micro-batches of a spec's optimizer steps, after the first `done` of those."""

    spec: TrainingSpec
    done: int

    def __len__(self) -> int:
        return (len(self.spec.batches) - self.done) * self.spec.trainer.accumulate

    def __iter__(self) -> Iterator[dict[str, Any]]:
        spec = self.spec
        for batch in spec.batches[self.done :]:
            parts = np.split(batch, spec.trainer.accumulate)
            pairs = [inputs_and_targets(spec.sequences.take(ids), spec.trainer) for ids in parts]
            total = sum(int((targets != IGNORED).sum()) for _, targets in pairs)
            for ids, (inputs, targets) in zip(parts, pairs, strict=True):
                yield {"sequences": ids, "inputs": inputs, "targets": targets, "step_targets": total}


class LanguageModel(LightningModule):
    """Trains `model`, from after `done` optimizer steps.

    The learning rate and dropout's random numbers depend on the step's number alone. So a resume needs only the
    weights and the optimizer's state, and a twin draws the same numbers as its run.
    """

    def __init__(
        self, model: Any, spec: TrainingSpec, done: int, optimizer_state: dict[str, Any] | None, helper: Executor | None
    ) -> None:
        """A `helper` takes half of each batch. The halves are added in one order, so its timing changes no bit."""
        super().__init__()
        self.model, self.spec, self.done, self.optimizer_state = model, spec, done, optimizer_state
        self.loss = make_loss(model, spec)
        self.step_loss = torch.zeros(())
        self.helper, self.weights = helper, list(model.parameters())

    def on_fit_start(self) -> None:
        if self.spec.trainer.precision == "32-true":
            use_fast_products(self.model)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.optimizer = make_optimizer(self.model, self.spec.trainer)
        self.multiples = [group["lr"] / self.spec.trainer.lr for group in self.optimizer.param_groups]
        if self.optimizer_state:
            self.optimizer.load_state_dict(self.optimizer_state)
            self.optimizer_state = None
        return self.optimizer

    def training_step(self, batch: dict[str, Any], index: int) -> Tensor:
        accumulate = self.spec.trainer.accumulate
        if index % accumulate == 0:
            self._begin_step(self.done + index // accumulate + 1)
        if self.helper:
            share = self._halved_step(self.helper, batch)
        else:
            share = self._share_of_loss(batch["inputs"], batch["targets"], batch["step_targets"])
        self.step_loss = self.step_loss + share.detach()
        if self.spec.trainer.callbacks:
            self.log("loss", self.step_loss, batch_size=1)
        # Its value is the step's loss so far, for the record. Its gradient is only this micro-batch's.
        return (share - share.detach()) * accumulate + self.step_loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if self.helper:
            for weight, gradient in zip(self.weights, self.gradients, strict=True):
                weight.grad = gradient
        else:
            super().backward(loss, *args, **kwargs)

    def _share_of_loss(self, inputs_BT: Tensor, targets_BT: Tensor, step_targets: int) -> Tensor:
        """Returns these sequences' share of the mean loss over all the targets of their optimizer step."""
        length, targets = inputs_BT.shape[1], int((targets_BT != IGNORED).sum())
        return self.loss(inputs_BT, targets_BT) * (targets / length) / (max(step_targets, 1) / length)

    def _begin_step(self, step: int) -> None:
        self.step_loss, rate = torch.zeros(()), self.spec.trainer.learning_rate(step)
        for group, multiple in zip(self.optimizer.param_groups, self.multiples, strict=True):
            group["lr"] = rate * multiple
        seed = int(priority(np.array([step]), self.spec.seed, "dropout")[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def _halved_step(self, helper: Executor, batch: dict[str, Any]) -> Tensor:
        first, second = zip(batch["inputs"].chunk(2), batch["targets"].chunk(2), strict=True)
        coming = helper.submit(self._gradients, *second, batch["step_targets"])
        (loss, gradients), (more_loss, more) = self._gradients(*first, batch["step_targets"]), coming.result()
        self.gradients = [a.add_(b) for a, b in zip(gradients, more, strict=True)]
        return loss + more_loss

    def _gradients(self, inputs_BT: Tensor, targets_BT: Tensor, step_targets: int) -> tuple[Tensor, list[Tensor]]:
        loss = self._share_of_loss(inputs_BT, targets_BT, step_targets)
        # The fused optimizer reads a gradient as if it were laid out like its weight.
        return loss.detach(), [gradient.contiguous() for gradient in torch.autograd.grad(loss, self.weights)]
