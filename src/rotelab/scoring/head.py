"""A model's output layer, which gives logits a block of the vocabulary at a time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from rotelab.scoring.linear import FastLinear
from rotelab.scoring.widening import blocks_of, stored

LOWEST_LOGIT = -1e30  # A token barred by an infinite bias must add 0, not NaN, to the entropy.
CPU_BLOCK = 2048  # Tokens of the vocabulary. With a tile's positions, their logits stay in the cache.
UNSPLIT = 4 * CPU_BLOCK  # Up to here, finding the targets' logits beforehand would cost more than blocks save.


class Head:
    """Gives `layer`'s logits times `scale`, under a soft `cap` if there is one.

    They differ from the model's own by a constant per position: the mean row is taken out, because Pythia's logits
    share an offset of over 1,000 that would swallow their low bits. The other arguments are `FastLinear`'s.
    """

    def __init__(
        self, layer: Any, scale: float, cap: float | None, precision: str, centre: Tensor | None, lean: bool
    ) -> None:
        weight = stored(layer.weight)
        bias = None if layer.bias is None else (layer.bias * scale).clamp(min=LOWEST_LOGIT)
        mean = None  # A soft cap would notice the shift.
        if cap is None:
            mean = torch.stack([block.float().sum(dim=0) for block in blocks_of(weight)]).sum(dim=0) / len(weight)

        def adjust(rows: Tensor) -> Tensor:
            rows = rows if mean is None else rows - mean
            return rows if scale == 1 else rows * scale

        def linear(ids: Tensor | slice) -> FastLinear:
            own_bias = None if bias is None else bias[ids]
            return FastLinear(weight[ids], own_bias, precision, centre, lean, adjust, ties=True)

        self.cap, self._linear = cap, linear
        self.block = CPU_BLOCK if weight.is_cpu and len(weight) > UNSPLIT else len(weight)
        # A product with a single row is rounded differently, so that row would not tie with an equal one.
        edges = [0, *range(self.block, len(weight) - 1, self.block), len(weight)]
        self.layers = [linear(slice(*ends)).packed() for ends in pairwise(edges)]

    def blocks(self, hidden_PD: Tensor) -> Iterator[Tensor]:
        """Yields the logits of each block in turn, in tensors that the caller may overwrite."""
        inputs = self.layers[0].centred(_at_least_two(hidden_PD))
        return (self._capped(layer.product(inputs)[: len(hidden_PD)]) for layer in self.layers)

    def uncapped(self, hidden: Tensor) -> Tensor:
        """Returns all logits, before the cap."""
        parts = [layer(hidden) for layer in self.layers]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)

    def logits(self, hidden_PD: Tensor) -> Tensor:
        """Returns all logits."""
        return self._capped(self.uncapped(hidden_PD))

    def target_logits(self, hidden_PD: Tensor, targets_P: Tensor) -> Tensor:
        """Returns each position's logit for its target. It is a product like a block's, so that equal rows tie."""
        square = self._linear(_at_least_two(targets_P))(_at_least_two(hidden_PD))
        return self._capped(square.diagonal()[: len(targets_P)].clone())

    def _capped(self, logits: Tensor) -> Tensor:
        return logits if self.cap is None else logits.div_(self.cap).tanh_().mul_(self.cap)


def _at_least_two(positions: Tensor) -> Tensor:
    """Repeats a lone position, for which the rounding of oneDNN's product would depend on the weight's shape."""
    return positions if len(positions) > 1 else torch.cat([positions, positions])
