"""The toy GPT-NeoX, and its Lightning module."""

from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional
from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

from rotelab.data.shuffle import priority
from rotelab.scoring.linear import onednn_linear, uses_onednn
from rotelab.settings.model import ToyConfig
from rotelab.settings.trainer import TrainerConfig


def toy_config(toy: ToyConfig, vocabulary: int, length: int, end_id: int | None = None) -> Any:
    """Returns the config of a GPT-NeoX of this shape."""
    return GPTNeoXConfig(
        vocab_size=vocabulary,
        hidden_size=toy.width,
        num_hidden_layers=toy.layers,
        num_attention_heads=toy.heads,
        intermediate_size=4 * toy.width,
        max_position_embeddings=length,
        bos_token_id=end_id,
        eos_token_id=end_id,
    )


def initial_model(config: Any, seed: int) -> Any:
    """Returns a model whose random weights depend on the seed alone."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(priority(np.zeros(1), seed, "weights")[0]))
        return GPTNeoXForCausalLM(config)


class _Linear(torch.autograd.Function):
    """A linear layer whose three products all use oneDNN, which has no gradient of its own."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        x, g = inputs.flatten(end_dim=-2).T, gradient.flatten(end_dim=-2).T
        # The left factor is copied to transpose it, so it should be the smaller.
        by_weight = onednn_linear(x, g, None).T if len(x) < len(g) else onednn_linear(g, x, None)
        return (
            onednn_linear(gradient, weight.T, None),
            by_weight,
            g.sum(dim=1) if ctx.needs_input_grad[2] else None,
        )


def use_fast_products(model: nn.Module) -> None:
    """Routes the linear layers through oneDNN, where AVX-512 pays for its transposed copies."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    for layer in model.modules():
        if wide and isinstance(layer, nn.Linear) and uses_onednn(layer.weight):
            layer.forward = partial(_apply, layer)  # type: ignore[method-assign]


def _apply(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return _Linear.apply(inputs, layer.weight, layer.bias)


class LanguageModel(LightningModule):
    """Trains a toy. It has no dropout, so a resume needs only weights, optimizer state and the count of steps."""

    def __init__(
        self,
        model: Any,
        settings: TrainerConfig,
        done: int,
        optimizer_state: dict[str, Any] | None,
        helper: Executor | None,
    ) -> None:
        """A `helper` takes half of each batch. The halves are added in one order, so its timing changes no bit."""
        super().__init__()
        self.model, self.settings, self.done, self.optimizer_state = model, settings, done, optimizer_state
        self.helper, self.weights = helper, list(model.parameters())

    def on_fit_start(self) -> None:
        use_fast_products(self.model)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups = [
            {
                "params": [p for p in self.parameters() if p.ndim > 1],
                "weight_decay": self.settings.weight_decay,
            },
            {"params": [p for p in self.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
        if self.optimizer_state:
            self.optimizer.load_state_dict(self.optimizer_state)
        return self.optimizer

    def training_step(self, batch: dict[str, Any], index: int) -> dict[str, Any]:
        rate = self.settings.learning_rate(self.done + index + 1)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        ids_BT = batch["tokens"]
        if self.helper and len(ids_BT) > 1:
            first, second = ids_BT.chunk(2)
            coming = self.helper.submit(self._gradients, second, len(ids_BT))
            (loss, gradients), (more_loss, more) = self._gradients(first, len(ids_BT)), coming.result()
            loss, self.gradients = loss + more_loss, [a.add_(b) for a, b in zip(gradients, more, strict=True)]
        else:
            loss, self.gradients = self._gradients(ids_BT, len(ids_BT))
        return {"loss": loss, "lr": rate, "sequences": batch["sequences"]}

    def backward(self, *_: Any, **__: Any) -> None:
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient

    def _gradients(self, ids_BT: Tensor, batch_size: int) -> tuple[Tensor, list[Tensor]]:
        """These sequences' share of the mean loss over the whole batch, and its gradients."""
        logits_BTV = self.model(ids_BT[:, :-1], use_cache=False).logits
        loss = (
            functional.cross_entropy(logits_BTV.flatten(end_dim=1), ids_BT[:, 1:].flatten()) * len(ids_BT) / batch_size
        )
        # The fused optimizer reads a gradient as if it were laid out like its weight.
        return loss.detach(), [gradient.contiguous() for gradient in torch.autograd.grad(loss, self.weights)]
