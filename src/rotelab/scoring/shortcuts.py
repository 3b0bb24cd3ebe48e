"""Work that a pass through a well-known architecture can leave out, with no change to what is read of it."""

from functools import partial
from threading import local
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from rotelab.scoring.view import is_altered, wrap_forward

# In these, a pass changes nothing in the model, and from the last MLP on each position is taken alone.
PLAIN = ("gpt_neox", "gpt2", "gpt_neo", "gptj", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3")
STOCK = {"torch", "transformers", "peft"}


def is_plain(model: Any) -> bool:
    """Says whether a model is of a known architecture, in which no hook, patch or user's layer does anything else."""
    if model.config.model_type not in PLAIN or any(is_altered(module) for module in model.modules()):
        return False
    classes = {type(module) for module in model.modules()}
    code = [*classes, *(kind.forward for kind in classes)]
    if (attention := model.config._attn_implementation) != "eager":
        code.append(AttentionInterface().get(attention))
    packages = {str(getattr(part, "__module__", None)).partition(".")[0] for part in code}
    # peft's wrapper changes the class of its layer for the length of each pass.
    return packages <= STOCK and not any(kind.__name__ == "ParamWrapper" for kind in classes)


def take_shortcuts(view: Any, this_pass: local) -> None:
    """Changes the view of a plain model. A thread's `this_pass` holds its `ids`, and the positions `wanted` or None."""
    mlps = [module for name, module in view.named_modules(remove_duplicate=False) if name.endswith(".mlp")]
    for mlp in mlps:
        if type(getattr(mlp, "act", None)).__name__ == "NewGELUActivation":
            mlp.act = nn.GELU("tanh")  # GPT-2 spells the same function out in eight operations.
    if not mlps or len(set(mlps)) < len(mlps):  # A layer that is used twice is not only the first, or the last.
        return
    wrap_forward(mlps[-1], partial(_only_where_wanted, this_pass))
    # In Pythia's first layer the MLP runs beside attention, and so sees only the token.
    is_beside = view.config.model_type == "gpt_neox" and view.config.use_parallel_residual
    if is_beside and len(mlps) > 1 and view.device.type == "cpu":
        wrap_forward(mlps[0], partial(_once_a_token, this_pass))


def _only_where_wanted(this_pass: local, mlp: nn.Module, inputs_BTD: Tensor) -> Tensor:
    if (wanted_BT := getattr(this_pass, "wanted", None)) is None:
        return mlp(inputs_BTD)
    places = wanted_BT.nonzero(as_tuple=True)
    return torch.zeros_like(inputs_BTD).index_put_(places, mlp(inputs_BTD[places]))


def _once_a_token(this_pass: local, mlp: nn.Module, inputs_BTD: Tensor) -> Tensor:
    if (ids_BT := getattr(this_pass, "ids", None)) is None:
        return mlp(inputs_BTD)
    _, firsts, copies = np.unique(ids_BT.numpy().ravel(), return_index=True, return_inverse=True)
    firsts = np.resize(firsts, -(-len(firsts) // 64) * 64)  # oneDNN compiles a kernel for each number of rows.
    outputs = mlp(inputs_BTD.flatten(end_dim=1).index_select(0, torch.from_numpy(firsts)))
    return outputs.index_select(0, torch.from_numpy(copies)).view_as(inputs_BTD)
