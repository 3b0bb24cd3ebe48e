"""Any causal language model as a body that gives hidden states and a head that gives logits."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rotelab.errors import InputError, NonFinite, require
from rotelab.scoring.linear import FastLinear, precision_context

PROBE_TOKENS = 16
# In these, the last MLP takes each position alone, and nothing after it mixes positions.
PLAIN_MLP = ("gpt_neox", "gpt2", "gpt_neo", "gptj", "llama")


class Backbone:
    """Works on its own view of the model, in float32 and evaluation mode, and leaves the original as it was.

    Axes: B rows, T tokens, D width, V vocabulary. Logits differ from the model's own by a constant a
    position: the head's mean row is taken out, because Pythia's logits share an offset of over 1,000
    that would swallow their low bits.
    """

    def __init__(self, model: Any, precision: str = "float32") -> None:
        head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
        require(
            isinstance(head, nn.Linear) and not model.config.is_encoder_decoder,
            f"{type(model).__name__} is not a causal language model: load it with AutoModelForCausalLM",
        )
        self.precision = precision
        self.model = _float32_view(model)
        self.device: torch.device = self.model.get_input_embeddings().weight.device
        config = model.config.get_text_config()
        self.context: int | None = getattr(config, "max_position_embeddings", None)
        head = self.model.get_output_embeddings()
        self.width: int = head.in_features
        self.vocabulary: int = min(head.out_features, self.model.get_input_embeddings().weight.shape[0])

        with precision_context("float32", self.device):
            centres, scale, self.cap = self._probe(head)
            weight, bias = head.weight, head.bias
            if self.cap is None:  # A soft cap would notice the shift.
                weight = weight - weight.mean(dim=0)
            if scale != 1:
                weight, bias = weight * scale, None if bias is None else bias * scale
            # A token barred by an infinite bias must add 0, not NaN, to the entropy.
            self.head = FastLinear(weight, None if bias is None else bias.clamp(min=-1e30), precision, centres[head])
            for name, layer in list(self.model.named_modules()):
                if layer is not head and layer in centres:
                    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
                    self.model.set_submodule(name, FastLinear(weight, layer.bias, precision, centres[layer]))
        self.logit_count: int = head.out_features
        self._scale = scale
        # The model's own forward runs, so whatever it does before the head is kept. The head only takes note.
        self._noted: list[Tensor] = []
        head.forward = _note_in(self._noted)

    def hidden(self, ids_BT: Tensor, first: int = 0) -> Tensor:
        """States before the position `first` are not wanted, and may be left unfinished."""
        with ExitStack() as hooks:
            if first and self.model.config.model_type in PLAIN_MLP:
                mlp = [module for name, module in self.model.named_modules() if name.endswith(".mlp")][-1]
                hooks.enter_context(mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, first:]))
                hooks.enter_context(mlp.register_forward_hook(lambda _, __, out: functional.pad(out, (0, 0, first, 0))))
            self.model(input_ids=ids_BT, use_cache=False)
        return self._noted.pop()

    def logits(self, hidden: Tensor) -> Tensor:
        logits = self.head(hidden)
        return logits if self.cap is None else logits.div_(self.cap).tanh_().mul_(self.cap)

    def decoder(self) -> Any:
        """The model with these fast products and its head back in place, for `generate`. It ends `hidden`."""
        self.model.get_output_embeddings().forward = lambda hidden: self.head(hidden) / self._scale
        return self.model

    def ids(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows.astype(np.int64)).to(self.device)

    def check(self, rows: np.ndarray) -> None:
        """The last token is only predicted, so a row may be one longer than the context."""
        require(rows.shape[1] >= 2, f"a row needs at least 2 tokens, not {rows.shape[1]}")
        require(
            self.context is None or rows.shape[1] - 1 <= self.context,
            f"rows of {rows.shape[1]:,} tokens are longer than the model's context of {self.context}",
        )
        for extreme in (rows.min(), rows.max()) if rows.size else ():
            require(
                0 <= extreme < self.vocabulary,
                f"token id {extreme} is outside the model's vocabulary of {self.vocabulary:,}: "
                "were the rows made with another tokenizer?",
            )

    def in_batches(
        self, rows: np.ndarray, work: Callable[..., Tensor], batch_size: int | None, *beside: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Applies `work` to the rows and to any arrays `beside` them, in smaller batches once memory has run out."""
        self.check(rows)
        size, start = batch_size or self.batch_rows(rows.shape[1]), 0
        while start < len(rows):
            span = slice(start, start + size)
            try:
                with precision_context(self.precision, self.device):
                    result = work(*(self.ids(array[span]) for array in (rows, *beside))).cpu().numpy()
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and "allocate memory" not in str(error):
                    raise
                require(
                    size > 1,
                    f"one row of {rows.shape[1]:,} tokens does not fit in the memory of {self.device}",
                )
                size //= 2
                continue
            yield span, result
            start = span.stop

    def batch_rows(self, length: int) -> int:
        """A CPU is fastest while activations stay in its cache, and a GPU when it has plenty to do."""
        tokens = max(2048, (1 << 19) // self.width) if self.device.type == "cpu" else (1 << 25) // self.width
        return max(1, tokens // length)

    def _probe(self, head: nn.Linear) -> tuple[dict[nn.Module, Tensor], float, float | None]:
        """Finds each linear layer's mean input, and the scale and cap that the model puts on its logits.

        The probe is fixed, so what it finds depends on the checkpoint alone and not on the rows.
        """
        length = min(PROBE_TOKENS, self.context or PROBE_TOKENS)
        ids = (torch.arange(1, length + 1, device=self.device) * 7919 % self.vocabulary).repeat(2, 1)
        ids[1, length // 2 :] = (ids[1, length // 2 :] + 1) % self.vocabulary
        centres: dict[nn.Module, Tensor] = {}
        raw: list[Tensor] = []

        def note_input(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            # The first position is an attention sink, and unlike all others.
            typical = inputs[0][:, 1:] if inputs[0].shape[:2] == ids.shape else inputs[0]
            centres[layer] = typical.flatten(end_dim=-2).mean(dim=0).nan_to_num()
            if layer is head:
                raw.append(output.clone())

        linear = [m for m in self.model.modules() if type(m) is nn.Linear or type(m).__name__ == "Conv1D"]
        hooks = [layer.register_forward_hook(note_input) for layer in {*linear, head}]
        logits = self.model(input_ids=ids, use_cache=False, return_dict=True).logits
        for hook in hooks:
            hook.remove()
        name = type(self.model).__name__
        require(raw and raw[0].shape == logits.shape, f"{name} does not get its logits from its output layer")
        if logits.isnan().any():
            raise NonFinite("the model gives non-finite logits")
        shared = logits[:, : length // 2]
        require(_close(shared[0], shared[1]), f"{name} is not causal: its predictions depend on later tokens")
        if torch.equal(raw[0], logits):
            return centres, 1, None

        small, huge = 2.0**-20, 2.0**60
        signal = torch.full_like(logits, small)
        signal[..., 0] = huge
        hook = head.register_forward_hook(lambda *_: signal.clone())
        response = self.model(input_ids=ids, use_cache=False, return_dict=True).logits[0, 0, :2].tolist()
        hook.remove()
        scale, cap = response[1] / small, response[0] if response[0] < huge * small else None
        if not _close(raw[0] * scale if cap is None else cap * torch.tanh(raw[0] * scale / cap), logits):
            raise InputError(f"{name} changes its logits by more than a scale and a soft cap, which is not supported")
        return centres, scale, cap


def _note_in(noted: list[Tensor]) -> Callable[[Tensor], Tensor]:
    def forward(hidden: Tensor) -> Tensor:
        noted.append(hidden)
        return hidden[..., :0]

    return forward


def _close(left: Tensor, right: Tensor) -> bool:
    return torch.allclose(left, right, rtol=1e-4, atol=1e-4)


def _float32_view(model: nn.Module) -> Any:
    """A copy of the modules that shares every tensor already in float32."""
    shared: dict[int, Any] = {}
    for tensor in chain(model.parameters(), model.buffers()):
        value = tensor.detach().float() if tensor.is_floating_point() else tensor.detach()
        shared[id(tensor)] = nn.Parameter(value, requires_grad=False) if isinstance(tensor, nn.Parameter) else value
    return copy.deepcopy(model, shared).eval()
