"""The training loss: cross-entropy over all targets or over those that goldfish keeps, or a user's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rotelab.data.examples import IGNORED
from rotelab.data.goldfish import dropped_targets
from rotelab.data.sequences import Sequences
from rotelab.errors import InputError, require
from rotelab.scoring.backbone import Backbone
from rotelab.settings.trainer import TrainerConfig
from rotelab.training.attention import CentredKeys
from rotelab.training.head import head_cross_entropy
from rotelab.training.spec import TrainingSpec, plug_in

Loss = Callable[[Tensor, Tensor], Tensor]  # From inputs and their targets, both [sequences, length], to a mean.


def inputs_and_targets(sequences: Sequences, trainer: TrainerConfig) -> tuple[Tensor, Tensor]:
    """Returns the model's inputs, and the token that each should predict, which is `IGNORED` where none counts.

    Padding is on the right, where no token of a causal model attends to it.
    """
    if trainer.loss == "goldfish":
        dropped = dropped_targets(sequences, trainer.goldfish_k, trainer.goldfish_window)
        sequences = Sequences(sequences.tokens, sequences.offsets, sequences.targets & ~dropped)
    short = (0, 0), (0, max(0, 2 - sequences.shape[1]))  # The model needs one position, even with nothing to predict.
    tokens, counted = (np.pad(part, short) for part in sequences.padded())
    return torch.from_numpy(tokens[:, :-1]), torch.from_numpy(np.where(counted, tokens, IGNORED)[:, 1:])


def make_loss(model: Any, spec: TrainingSpec) -> Loss:
    """Returns the loss of `model`. A built-in one holds whole logits only for a toy, or under an unusual head."""
    given = spec.trainer.loss
    of_logits = _cross_entropy if isinstance(given, str) else partial(_checked, plug_in("trainer.loss", given))
    loss = partial(_from_logits, model, of_logits)
    if spec.toy:
        return loss
    backbone = Backbone(model)  # It also refuses a model that is not causal.
    if isinstance(given, str) and backbone.head is not None and type(model.get_output_embeddings()) is nn.Linear:
        loss = partial(_in_blocks, model, backbone.scale, backbone.cap)
    return partial(_with_centred_keys, loss)


def _with_centred_keys(loss: Loss, inputs_BT: Tensor, targets_BT: Tensor) -> Tensor:
    with CentredKeys():
        return loss(inputs_BT, targets_BT)


def _from_logits(model: Any, loss: Loss, inputs_BT: Tensor, targets_BT: Tensor) -> Tensor:
    logits_BTV = model(input_ids=inputs_BT, use_cache=False).logits
    return loss(logits_BTV.float(), targets_BT) if (targets_BT != IGNORED).any() else logits_BTV[..., :0].sum()


def _cross_entropy(logits_BTV: Tensor, targets_BT: Tensor) -> Tensor:
    return functional.cross_entropy(logits_BTV.flatten(end_dim=1), targets_BT.flatten(), ignore_index=IGNORED)


def _checked(function: Loss, logits_BTV: Tensor, targets_BT: Tensor) -> Tensor:
    try:
        loss = function(logits_BTV, targets_BT.clone())
    except Exception as error:  # It is the user's code.
        raise InputError(f"the custom loss failed: {type(error).__name__}: {error}") from error
    require(
        isinstance(loss, Tensor) and not loss.ndim and loss.requires_grad,
        "a custom loss must return one number, as a tensor that depends on the logits",
    )
    return loss


def _in_blocks(model: Any, scale: float, cap: float | None, inputs_BT: Tensor, targets_BT: Tensor) -> Tensor:
    """The model's own forward runs, but its head is given no position, and so makes no logit."""
    head, states, counted = model.get_output_embeddings(), [], targets_BT != IGNORED

    def divert(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        states.append(inputs[0])
        return inputs[0][:, :0]

    with head.register_forward_pre_hook(divert):
        model(input_ids=inputs_BT, use_cache=False)
    hidden_PD = states[0][counted]
    return head_cross_entropy(hidden_PD, targets_BT[counted], head, scale, cap) if len(hidden_PD) else hidden_PD.sum()
