"""Runs the norms and rotary attention of GPT-NeoX and Llama on a CPU as one kernel each, not dozens of operations."""

from functools import cache, partial
from inspect import getmembers, getmodule, isfunction
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from rotelab.scoring.attention import FEWEST_TOKENS, MOST_THREADS, causal_attention, suits_kernel
from rotelab.scoring.threads import own_threads
from rotelab.scoring.view import float32_view, wrap_forward
lazy from rotelab.scoring.kernels.numbers import normalise

FUSED = ("gpt_neox", "llama")


def fuse(view: Any) -> None:
    """Changes the view of a plain model, if it is one of transformers' own classes for these."""
    kind = view.config.model_type
    if kind in FUSED and view.device.type == "cpu":
        members = [getattr(member, "forward", member) for _, member in getmembers(getmodule(type(view)))]
        functions = tuple(filter(isfunction, members))
        if type(view) is _checked_class(kind, functions):
            _fuse(view)


@cache
def _checked_class(kind: str, functions: tuple) -> type | None:
    """transformers' class, if a small model of it gives the same logits when fused. Any release may change one.

    Its module's `functions` and `forward` methods are part of the cache's key, so that a patch is checked anew.
    """
    shape = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(kind, vocab_size=FEWEST_TOKENS, initializer_range=0.3, **shape)
    with torch.random.fork_rng([]), torch.device("cpu"):
        torch.default_generator.manual_seed(0)
        model, ids = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval(), torch.arange(FEWEST_TOKENS)
    _fuse(view := float32_view(model))
    try:
        with own_threads(1):
            logits = [version(ids[None], use_cache=False).logits for version in (model, view)]
    except AttributeError, KeyError, TypeError, ValueError:
        return None
    return type(model) if torch.allclose(logits[0], logits[1], atol=1e-3) else None


def _fuse(view: Any) -> None:
    for module in view.modules():
        name = type(module).__name__
        if name in ("GPTNeoXAttention", "LlamaAttention"):
            wrap_forward(module, _attend)
        elif name in ("LayerNorm", "LlamaRMSNorm") and module.weight is not None:
            weight = module.weight.numpy()
            bias = np.zeros_like(weight) if getattr(module, "bias", None) is None else module.bias.numpy()
            eps = module.eps if name == "LayerNorm" else module.variance_epsilon
            wrap_forward(module, partial(_normalise, weight, bias, eps, name == "LayerNorm"))


def _attend(layer: Any, hidden_states: Tensor, **given: Any) -> tuple[Tensor, None]:
    """Given more than whole sequences and their rotary embedding, such as a mask or a cache, the layer runs."""
    is_joined, (count, length, _) = hasattr(layer, "query_key_value"), hidden_states.shape
    width, (cos, sin) = layer.head_size if is_joined else layer.head_dim, given["position_embeddings"]
    extras = {name for name, value in given.items() if value is not None and value is not False}
    if extras - {"position_ids", "position_embeddings"} or len(cos) > 1 or not suits_kernel(cos, length, width):
        return layer(hidden_states, **given)
    if is_joined:
        inputs = [layer.query_key_value(hidden_states).view(count, length, -1, 3 * width)] * 3
    else:
        parts = layer.q_proj, layer.k_proj, layer.v_proj
        inputs = [part(hidden_states).view(count, length, -1, width) for part in parts]
    starts = (0, width, 2 * width) if is_joined else (0, 0, 0)
    outputs = causal_attention(inputs, width, layer.scaling, starts, (cos[0], sin[0])).view(count, length, -1)
    return (layer.dense if is_joined else layer.o_proj)(outputs), None


def _normalise(weight: np.ndarray, bias: np.ndarray, eps: float, centre: bool, norm: nn.Module, inputs: Tensor) -> Any:
    if torch.get_num_threads() > MOST_THREADS:
        return norm(inputs)
    rows = np.ascontiguousarray(inputs.numpy()).reshape(-1, len(weight))
    outputs = torch.empty_like(inputs, memory_format=torch.contiguous_format)
    normalise(rows, weight, bias, eps, centre, outputs.numpy().reshape(rows.shape))
    return outputs
