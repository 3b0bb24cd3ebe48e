"""Marks each target token that is the model's top prediction, as greedy decoding would choose it."""

import numpy as np
import torch
from torch import Tensor

from rotelab.data.sequences import Sequences
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.batching import Batches, in_batches, padded_batch
from rotelab.scoring.predictions import is_top


def top_token_batches(backbone: Backbone, sequences: Sequences, batch_size: int | None) -> Batches:
    """Yields the numbers of some sequences and their marks, as [sequences, the longest of them], until all are done."""
    backbone.check(sequences.tokens, sequences.shape[1])

    def mark(batch: np.ndarray) -> Tensor:
        ids_BT, targets_BT = padded_batch(backbone, sequences, batch, sequences.shape[1])
        marks_BT = torch.zeros_like(targets_BT)
        for first, last in backbone.stretches(1, ids_BT.shape[1]):
            wanted_BT = targets_BT[:, 1:last].clone()
            wanted_BT[:, : first - 1] = False
            if wanted_BT.any():
                hidden_PD, true_P = backbone.hidden(ids_BT[:, : last - 1], wanted_BT)[wanted_BT], ids_BT[:, 1:last]
                marks_BT[:, 1:last][wanted_BT] = is_top(backbone, hidden_PD, true_P[wanted_BT])
        return marks_BT

    return in_batches(backbone, sequences.lengths - 1, mark, batch_size)
