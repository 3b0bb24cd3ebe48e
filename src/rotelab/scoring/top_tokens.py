"""Marks each target token that is the model's top prediction, as greedy decoding would choose it."""

import numpy as np
import torch
from torch import Tensor

from rotelab.data.sequences import Sequences
from rotelab.errors import NonFinite
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.batching import Batches, in_batches, padded_batch, tile_positions


def top_token_batches(backbone: Backbone, sequences: Sequences, batch_size: int | None) -> Batches:
    """Yields the numbers of some sequences and their marks, as [sequences, the longest of them], until all are done."""
    lengths, tile = sequences.lengths - 1, tile_positions(backbone)
    backbone.check(sequences.tokens, sequences.shape[1])

    def mark(batch: np.ndarray) -> Tensor:
        ids_BT, targets_BT = padded_batch(backbone, sequences, batch, sequences.shape[1])
        marks_BT = torch.zeros_like(targets_BT)
        for first, last in backbone.stretches(1, ids_BT.shape[1]):
            wanted_BT = targets_BT[:, 1:last].clone()
            wanted_BT[:, : first - 1] = False
            if wanted_BT.any():
                hidden_PD, true_P = backbone.hidden(ids_BT[:, : last - 1], wanted_BT)[wanted_BT], ids_BT[:, 1:last]
                tiles = zip(hidden_PD.split(tile), true_P[wanted_BT].split(tile), strict=True)
                marks_BT[:, 1:last][wanted_BT] = torch.cat([_is_top(backbone.logits(h), true) for h, true in tiles])
        return marks_BT

    return in_batches(backbone, lengths, mark, batch_size)


def _is_top(logits_PV: Tensor, true_P: Tensor) -> Tensor:
    """A tie goes to the lowest id. Only ties pay for argmax, which is several times slower than amax."""
    true_logit = logits_PV.gather(1, true_P[:, None])[:, 0]
    rival = logits_PV.scatter_(1, true_P[:, None], -torch.inf).amax(dim=1)
    if not torch.maximum(true_logit, rival).isfinite().all():
        raise NonFinite("the model gives non-finite logits")
    is_top, tied = true_logit > rival, (true_logit == rival).nonzero()[:, 0]
    is_top[tied] = true_P[tied] < logits_PV[tied].argmax(dim=1)
    return is_top
