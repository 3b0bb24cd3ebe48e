"""Log-likelihood, accuracy, rank and entropy of each row, in one pass that never holds all logits."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rotelab.data.sequences import as_array
from rotelab.errors import NonFinite, require_at_least
from rotelab.progress import progress
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.outcomes import OUTCOMES

LOG2_E = math.log2(math.e)


def score(model: Any, tokens: Any, batch_size: int | None = None) -> pd.DataFrame:
    """One row for each row of `tokens`, with means over every token but the first, computed in float32.

    `loglik` and `entropy` are in nats. `rank` counts the tokens that beat the true one, from 0.
    `accuracy` is how often greedy decoding picks it, a tie going to the lowest id.
    """
    require_at_least("batch_size", batch_size, 1)
    rows = as_array(tokens)
    scores = np.empty((len(rows), len(OUTCOMES)))
    with progress("Scoring", len(rows)) as advance:
        for span, values in score_batches(Backbone(model), rows, batch_size):
            scores[span] = values
            advance(len(values))
    return pd.DataFrame(scores, columns=OUTCOMES)


def score_batches(backbone: Backbone, rows: np.ndarray, batch_size: int | None) -> Iterator[tuple[slice, np.ndarray]]:
    tile = tile_positions(backbone)
    scratch = torch.empty(0, device=backbone.device)

    def per_token(ids_BT: Tensor) -> Tensor:
        hidden = backbone.hidden(ids_BT[:, :-1]).flatten(end_dim=1)
        targets = ids_BT[:, 1:].reshape(-1, 1)
        tiles = [
            _reduce(backbone.logits(states), true, scratch)
            for states, true in zip(hidden.split(tile), targets.split(tile), strict=True)
        ]
        return torch.cat(tiles).view(len(ids_BT), -1, len(OUTCOMES))

    for span, values in backbone.in_batches(rows, per_token, batch_size):
        if not np.isfinite(values).all():
            raise NonFinite(f"the model gives non-finite scores in {backbone.precision}")
        yield span, values.mean(axis=1, dtype=float)


def tile_positions(backbone: Backbone) -> int:
    """Positions whose logits are held at once. On a CPU they should fit its last cache.

    A tile spans the whole vocabulary, so the true token is ranked against the very numbers it is among.
    """
    if backbone.device.type != "cpu":
        return max(1, (1 << 27) // backbone.logit_count)
    return int(np.clip((1 << 20) // backbone.logit_count, min(128, (7 << 20) // backbone.logit_count + 1), 4096))


def _reduce(logits_PV: Tensor, true_P1: Tensor, scratch: Tensor) -> Tensor:
    """Overwrites the logits. Each pass is one of PyTorch's vectorised ones: exp, argmax and bool sums are not."""
    scratch = scratch.resize_(logits_PV.shape)
    best = logits_PV.amax(dim=1, keepdim=True)
    own = logits_PV.gather(1, true_P1)
    on_top = own == best
    # Nothing beats a token that is on top, so there the same pass counts its equals instead.
    bar = torch.where(on_top, own.nextafter(own.new_tensor(-math.inf)), own)
    above = torch.gt(logits_PV, bar, out=scratch).sum(dim=1, keepdim=True)
    correct = on_top.clone()
    tied = (on_top & (above > 1)).nonzero()[:, 0]
    correct[tied] = logits_PV[tied].argmax(dim=1, keepdim=True) == true_P1[tied]

    bits = torch.add(best * -LOG2_E, logits_PV, alpha=LOG2_E, out=logits_PV)
    weights = torch.exp2(bits, out=scratch)
    total = weights.sum(dim=1, keepdim=True)
    log_total = total.log()
    loglik = bits.gather(1, true_P1) / LOG2_E - log_total
    entropy = log_total - weights.mul_(bits).sum(dim=1, keepdim=True) / total / LOG2_E
    return torch.cat([loglik, correct, above * ~on_top, entropy], dim=1)
