"""The optimizers: AdamW, SGD, Muon, or a user's own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from rotelab.errors import InputError, require
from rotelab.settings.trainer import TrainerConfig
from rotelab.training.spec import plug_in

BETAS = 0.9, 0.95
MOMENTUM = 0.9

Groups = list[dict[str, Any]]


def make_optimizer(model: Any, trainer: TrainerConfig) -> Optimizer:
    """Returns the optimizer of a model's trainable weights, at the peak learning rate."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if trainer.optimizer == "muon":
        tables = [layer for layer in model.modules() if isinstance(layer, nn.Embedding)]
        ends = {layer.weight for layer in (*tables, model.get_output_embeddings())}
        hidden = dict.fromkeys(weight for weight in weights if weight.ndim == 2 and weight not in ends)
        rest = _groups([weight for weight in weights if weight not in hidden], trainer)
        # Scaled so that its steps are as large as AdamW's, and one learning rate serves both.
        muon = torch.optim.Muon(_groups(list(hidden), trainer), trainer.lr, adjust_lr_fn="match_rms_adamw")
        return _Joined(muon, _adamw(rest, trainer)) if rest else muon
    groups = _groups(weights, trainer)
    if trainer.optimizer == "adamw":
        return _adamw(groups, trainer)
    if trainer.optimizer == "sgd":
        return torch.optim.SGD(groups, trainer.lr, MOMENTUM)
    return _custom(plug_in("trainer.optimizer", trainer.optimizer), groups, trainer)


def _groups(weights: list[nn.Parameter], trainer: TrainerConfig) -> Groups:
    """Matrices decay. Biases and norms do not."""
    groups: Groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": trainer.weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]


def _adamw(groups: Groups, trainer: TrainerConfig) -> Optimizer:
    return torch.optim.AdamW(groups, trainer.lr, BETAS, fused=True)


def _custom(function: Callable[..., Any], groups: Groups, trainer: TrainerConfig) -> Optimizer:
    for name in ("lr", "weight_decay"):
        require(
            name not in getattr(function, "keywords", ()),
            f"the optimizer's {name} would be ignored: set trainer.{name}",
        )
    try:
        optimizer = function(groups, lr=trainer.lr)
    except Exception as error:  # It is the user's code.
        raise InputError(f"the custom optimizer failed: {type(error).__name__}: {error}") from error
    require(
        isinstance(optimizer, Optimizer), f"a custom optimizer must be torch's kind, not {type(optimizer).__name__}"
    )
    return optimizer


class _Joined(Optimizer):
    """Optimizers of separate weights as one, so that Lightning counts one step for them all."""

    def __init__(self, *parts: Optimizer) -> None:
        super().__init__([group for part in parts for group in part.param_groups], {})
        self.parts = parts

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for part in self.parts:
            part.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for part, state in zip(self.parts, state_dict["parts"], strict=True):
            part.load_state_dict(state)
        self.param_groups = [group for part in self.parts for group in part.param_groups]
