"""Any causal language model as a body that gives hidden states and a head that gives logits."""

import threading
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from rotelab.errors import InputError, NonFinite, require
from rotelab.scoring.context import model_context
from rotelab.scoring.fusion import fuse
from rotelab.scoring.head import LOWEST_LOGIT, Head
from rotelab.scoring.linear import HALF, FastLinear
from rotelab.scoring.precision import precision_context
from rotelab.scoring.rope import rope_switches
from rotelab.scoring.shortcuts import is_plain, take_shortcuts
from rotelab.scoring.view import float32_view, is_altered, unwrap
from rotelab.scoring.widening import is_large, stored

PROBE_TOKENS = 16


class Backbone:
    """Runs its own view of a model, in float32 and evaluation mode, and leaves the original as it was.

    Axes: B sequences, T tokens, P positions, D width, V vocabulary. Logits differ from the model's own by a
    constant per position. A head with a hook or an adapter is not split from the body: `hidden` then gives the
    model's own logits.
    """

    def __init__(self, model: Any, precision: str = "float32") -> None:
        model = unwrap(model)
        output: Any = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
        require(
            isinstance(output, nn.Module) and not model.config.is_encoder_decoder,
            f"{type(model).__name__} is not a causal language model: load it with AutoModelForCausalLM",
        )
        self.precision = precision
        self.lean = is_large(sum(parameter.numel() for parameter in model.parameters()))
        self.model = float32_view(model, self.lean)
        embeddings = self.model.get_input_embeddings().weight
        self.device: torch.device = embeddings.device
        self.context = model_context(model.config)
        self.switches = rope_switches(model.config)
        self.logit_count: int = output.weight.shape[0]
        self.vocabulary: int = min(self.logit_count, embeddings.shape[0])
        self.plain = is_plain(self.model)
        self._pass = threading.local()  # What a thread's own pass hands to the hooks, and gets from them.

        with precision_context("float32", self.device):
            centres, head, self.scale, self.cap = self._probe(_plain_head(self.model))
            self.head = head and Head(head, self.scale, self.cap, precision, centres.pop(head), self.lean)
            _use_fast_linears(self.model, centres, precision, self.lean)
            if self.plain:
                fuse(self.model)
                take_shortcuts(self.model, self._pass)
        self.width: int = self.logit_count if head is None else head.weight.shape[1]
        if head is not None:
            # The model's own forward runs, so whatever it does before the head is kept. The head only takes note.
            self.model.get_output_embeddings().forward = partial(_note_states, self._pass)

    def hidden(self, ids_BT: Tensor, wanted_BT: Tensor | None = None) -> Tensor:
        """Returns the state at each position. Those that are not `wanted` may be left unfinished."""
        self._pass.ids, self._pass.wanted = ids_BT, wanted_BT
        try:
            output = self.model(input_ids=ids_BT, use_cache=False, return_dict=True)
            return output.logits if self.head is None else self._pass.states
        finally:
            vars(self._pass).clear()

    def logits(self, hidden_PD: Tensor) -> Tensor:
        """Returns the logits of these states, in a tensor that the caller may overwrite."""
        return hidden_PD.clamp(min=LOWEST_LOGIT) if self.head is None else self.head.logits(hidden_PD)

    def decoder(self) -> Any:
        """Returns the view with its head back in place, for `generate`. `hidden` cannot be called after this."""
        head, scale = self.head, self.scale  # A closure over `self` would be a cycle, and keep the weights alive.
        if head is not None:
            self.model.get_output_embeddings().forward = lambda hidden: head.uncapped(hidden) / scale
        return self.model

    def tensor(self, array: np.ndarray) -> Tensor:
        """Puts integers on the model's device."""
        return torch.from_numpy(array.astype(np.int64)).to(self.device)

    def check(self, tokens: np.ndarray, length: int) -> None:
        """Refuses ids that the model lacks, and a `length` past its context. The last token is only predicted."""
        require(
            self.context is None or length - 1 <= self.context,
            f"sequences of {length:,} tokens are longer than the model's context of {self.context}",
        )
        for extreme in (tokens.min(), tokens.max()) if tokens.size else ():
            require(
                0 <= extreme < self.vocabulary,
                f"token id {extreme} is outside the model's vocabulary of {self.vocabulary:,}: "
                "were the sequences made with another tokenizer?",
            )

    def stretches(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Splits a range of places into those that decoding predicts with the same rotary frequencies."""
        return pairwise([start, *(switch + 1 for switch in self.switches if start <= switch < stop - 1), stop])

    def _probe(self, head: nn.Module | None) -> tuple[dict[nn.Module, Tensor | None], Any, float, float | None]:
        """Finds the linear layers that run, with their mean inputs; the head; and the scale and cap on its logits.

        The probe is fixed, so what it finds depends on the checkpoint alone and not on the sequences.
        """
        # An input shorter than the context also resets dynamic RoPE, which a longer one may have left stretched.
        length = max(2, min(PROBE_TOKENS, (self.context or PROBE_TOKENS + 1) - 1))
        ids = (torch.arange(1, length + 1, device=self.device) * 7919 % self.vocabulary).repeat(2, 1)
        ids[1, length // 2 :] = (ids[1, length // 2 :] + 1) % self.vocabulary
        centres: dict[nn.Module, Tensor | None] = {}
        raw: list[Tensor] = []

        def note_input(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            if is_parametrized(layer):  # An adapter stands in for its weight, only while it runs.
                return
            centres[layer] = None
            if self.precision in HALF:
                # The first position is an attention sink, and unlike all others.
                typical = inputs[0][:, 1:] if inputs[0].shape[:2] == ids.shape else inputs[0]
                centres[layer] = typical.flatten(end_dim=-2).mean(dim=0).nan_to_num()
            if layer is head:
                raw.append(output.clone())

        hooks = [layer.register_forward_hook(note_input) for layer in self.model.modules() if _is_plain_linear(layer)]
        logits = self.model(input_ids=ids, use_cache=False, return_dict=True).logits
        for hook in hooks:
            hook.remove()
        name = type(self.model).__name__
        require(
            logits.dtype == torch.float32, f"{name} has a patched forward or a hook that computes in {logits.dtype}"
        )
        if logits.isnan().any():
            raise NonFinite("the model gives non-finite logits")
        shared = logits[:, : length // 2]
        require(_close(shared[0], shared[1]), f"{name} is not causal: its predictions depend on later tokens")
        if head is None or not raw:
            return centres, None, 1, None
        require(raw[0].shape == logits.shape, f"{name} does not get its logits from its output layer")
        if torch.equal(raw[0], logits):
            return centres, head, 1, None

        small, huge = 2.0**-20, 2.0**60
        signal = torch.full_like(logits, small)
        signal[..., 0] = huge
        with head.register_forward_hook(lambda *_: signal.clone()):
            response = self.model(input_ids=ids, use_cache=False, return_dict=True).logits[0, 0, :2].tolist()
        scale, cap = response[1] / small, response[0] if response[0] < huge * small else None
        if not _close(raw[0] * scale if cap is None else cap * torch.tanh(raw[0] * scale / cap), logits):
            raise InputError(f"{name} changes its logits by more than a scale and a soft cap, which is not supported")
        return centres, head, scale, cap


def _is_plain_linear(layer: nn.Module) -> bool:
    return (type(layer) is nn.Linear or type(layer).__name__ == "Conv1D") and not is_altered(layer)


def _plain_head(model: Any) -> nn.Module | None:
    """The output layer, if it is a linear map and no hook or patch reads what it gives."""
    head = model.get_output_embeddings()
    if is_altered(head) or model._forward_hooks or "forward" in vars(model):
        return None
    if hasattr(head, "modules_to_save") and not head.disable_adapters and head.active_adapters:
        head = head.modules_to_save[head.active_adapters[0]]  # peft trains a copy.
    return head if type(head) is nn.Linear and not is_altered(head) else None


def _use_fast_linears(model: nn.Module, centres: dict[Any, Tensor | None], precision: str, lean: bool) -> None:
    def fast(layer: Any) -> FastLinear:
        weight = layer.weight if isinstance(layer, nn.Linear) else stored(layer.weight).T
        return FastLinear(weight, layer.bias, precision, centres.pop(layer), lean)

    if "base_layer" in model._modules:  # An adapter reads its layers' weights, so they stay in place.
        if (layer := model.get_submodule("base_layer")) in centres:
            layer.forward = fast(layer).forward
        return
    for name in list(model._modules):
        if (child := model._modules[name]) in centres:
            model._modules[name] = fast(child)
        elif child is not None:
            _use_fast_linears(child, centres, precision, lean)


def _note_states(this_pass: threading.local, hidden: Tensor) -> Tensor:
    this_pass.states = hidden
    return hidden[..., :0]


def _close(left: Tensor, right: Tensor) -> bool:
    return torch.equal(left, right) or torch.allclose(left, right, rtol=1e-4, atol=1e-4)
