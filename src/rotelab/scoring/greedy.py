"""Whether greedy decoding would give each row's suffix, found without decoding.

Decoding follows the true suffix exactly when, fed the truth, the model's top token is the true one at
every place. So one pass decides, and a row is dropped at its first miss.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rotelab.data.sequences import as_array
from rotelab.errors import NonFinite, require, require_at_least
from rotelab.progress import progress
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.scores import tile_positions

PEEK = 4  # Tokens of the suffix in a first, short pass. Ordinary text seldom survives them.


def extractable(model: Any, tokens: Any, suffix: int = 50, batch_size: int | None = None) -> np.ndarray:
    """One bool a row: whether greedy decoding from all its earlier tokens gives its last `suffix`.

    Every id is an ordinary token, so an end or padding id stops and hides nothing.
    """
    rows = as_array(tokens)
    require_at_least("suffix", suffix, 1)
    require_at_least("batch_size", batch_size, 1)
    require(rows.shape[1] > suffix, f"rows of {rows.shape[1]} tokens leave no prompt before a suffix of {suffix}")
    spans = np.broadcast_to([[rows.shape[1] - suffix, rows.shape[1]]], (len(rows), 1, 2))
    verdicts = np.empty(len(rows), bool)
    with progress("Extracting", len(rows)) as advance:
        for which, values in verdict_batches(Backbone(model), rows, spans, batch_size):
            verdicts[which] = values[:, 0]
            advance(len(values))
    return verdicts


def verdict_batches(
    backbone: Backbone, rows: np.ndarray, spans: np.ndarray, batch_size: int | None
) -> Iterator[tuple[slice, np.ndarray]]:
    """`spans` is rows x S x (start, stop). A row's spans, one for each context length, share its passes."""
    tried = survived = 0

    def judge(ids_BT: Tensor, spans_BS2: Tensor) -> Tensor:
        nonlocal tried, survived
        start, stop = spans_BS2.unbind(dim=2)
        peeked = torch.minimum(start + PEEK, stop)
        alive = torch.ones_like(start, dtype=torch.bool)
        # Survivors of a short pass pay for their prompt twice, so it is skipped once too many survive.
        short = survived <= tried * (1 - int(peeked.max()) / int(stop.max()))
        first = int(start.min()) - 1
        hidden = backbone.hidden(ids_BT[:, : int((peeked if short else stop).max()) - 1], first)
        _follow(backbone, hidden, ids_BT, start, peeked, alive)
        going = alive & (peeked < stop)
        left = going.any(dim=1).nonzero()[:, 0]
        tried, survived = tried + len(ids_BT), survived + len(left)
        if len(left):
            hidden = backbone.hidden(ids_BT[left, : int(stop[going].max()) - 1], first) if short else hidden[left]
            alive[left] = _follow(backbone, hidden, ids_BT[left], peeked[left], stop[left], alive[left])
        return alive

    reach = int(spans[..., 0].max(initial=0)) + PEEK
    return backbone.in_batches(rows, judge, batch_size or backbone.batch_rows(reach), spans)


def _follow(backbone: Backbone, hidden: Tensor, ids: Tensor, start: Tensor, stop: Tensor, alive: Tensor) -> Tensor:
    """Clears `alive` where the top token is not the true one, in ever longer strides."""
    done, stride = 0, 1
    while True:
        places = start[..., None] + torch.arange(done, done + stride, device=start.device)
        row, span, step = (alive[..., None] & (places < stop[..., None])).nonzero(as_tuple=True)
        if not len(row):
            return alive
        place = places[row, span, step]
        tops = [backbone.logits(states).max(dim=1) for states in hidden[row, place - 1].split(tile_positions(backbone))]
        if not all(top.values.isfinite().all() for top in tops):
            raise NonFinite("the model gives non-finite logits")
        missed = torch.cat([top.indices for top in tops]) != ids[row, place]
        alive[row[missed], span[missed]] = False
        done, stride = done + stride, 3 * stride
