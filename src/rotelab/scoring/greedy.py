"""Finds whether greedy decoding would give each sequence's suffix, without decoding.

Decoding follows the true suffix exactly when, fed the truth, the model's top token is the true one at
every place. So one pass decides, and a sequence is dropped at its first miss.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rotelab.data.sequences import Sequences
from rotelab.errors import require, require_at_least
from rotelab.progress import progress
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.batching import Batches, in_batches, padded_batch
from rotelab.scoring.inputs import sequences_for
from rotelab.scoring.predictions import is_top
from rotelab.scoring.view import evaluating

PEEK = 4  # Tokens of the suffix in a first, short pass. Ordinary text seldom survives them.


def extractable(model: Any, tokens: Any, suffix: int = 50, batch_size: int | None = None) -> np.ndarray:
    """Finds whether greedy decoding from the start of each sequence gives its last `suffix` tokens.

    Args:
        model: A causal language model, as `score` takes it.
        tokens: Token ids, in any form that `score` takes. Padding is never tried, and labels make no difference.
        suffix: The number of tokens that must come back. An end token stops nothing.
        batch_size: The most sequences in one pass. By default it is chosen for the device.

    Returns:
        One bool a sequence. It is False for one too short to have a prompt before its suffix.

    Example:
        rotelab.extractable(model, tokenizer(texts), suffix=32).mean()
    """
    require_at_least("suffix", suffix, 1)
    require_at_least("batch_size", batch_size, 1)
    sequences = sequences_for(model, tokens)
    tried = np.flatnonzero(sequences.lengths > suffix)
    require(
        len(tried) or not len(sequences),
        f"sequences of up to {sequences.shape[1]} tokens leave no prompt before a suffix of {suffix}",
    )
    spans = np.add.outer(sequences.lengths[tried], [[-suffix, 0]])
    is_extractable = np.zeros(len(sequences), bool)
    with evaluating(model), progress("Extracting", len(tried)) as advance:
        for batch, values in extractable_batches(Backbone(model), sequences.take(tried), spans, batch_size):
            is_extractable[tried[batch]] = values[:, 0]
            advance(len(batch))
    return is_extractable


def extractable_batches(
    backbone: Backbone, tokens: np.ndarray | Sequences, spans: np.ndarray, batch_size: int | None
) -> Batches:
    """Yields the numbers of some sequences, and whether each of their spans is extractable, until all are done.

    `spans` is [sequences, S, (start, stop)]. A sequence's spans, one for each prompt length, share its passes.
    Tokens after the last span, such as an array's padding, are never read.
    """
    sequences = tokens if isinstance(tokens, Sequences) else Sequences.from_array(tokens)
    lengths = spans[..., 1].max(axis=1, initial=2).astype(np.int64) - 1
    backbone.check(sequences.tokens, int(lengths.max(initial=0)) + 1)
    tried = survived = 0

    def judge(batch: np.ndarray, survival: float) -> Tensor:
        """Whether each span is extractable, and in a last column whether the sequence needed more than a short pass."""
        ids_BT, _ = padded_batch(backbone, sequences, batch, int(lengths[batch].max()) + 1)
        start, stop = backbone.tensor(spans[batch]).unbind(dim=2)
        alive = torch.ones_like(start, dtype=torch.bool)
        went_on = torch.zeros_like(alive[:, 0])
        for first, last in backbone.stretches(1, ids_BT.shape[1]):
            went_on |= _judge_stretch(backbone, ids_BT, start.clamp(min=first), stop.clamp(max=last), alive, survival)
        return torch.column_stack([alive, went_on])

    # Most sequences take only the short pass, so that is what a batch is sized for.
    reach = np.minimum(spans[..., 0].max(axis=1, initial=0) + PEEK, lengths)
    scale = lengths.sum() / max(reach.sum(), 1)
    batches = in_batches(backbone, lengths, judge, batch_size, scale, advice=lambda: (survived / max(tried, 1),))
    for batch, flags in batches:
        tried, survived = tried + len(batch), survived + int(flags[:, -1].sum())
        yield batch, flags[:, :-1]


def _judge_stretch(
    backbone: Backbone, ids_BT: Tensor, start: Tensor, stop: Tensor, alive: Tensor, survival: float
) -> Tensor:
    """Clears `alive` for the spans that are missed here, and returns which sequences outlived the first tokens."""
    asked = alive & (start < stop)
    if not asked.any():
        return asked.any(dim=1)
    stop = stop * asked
    peeked = torch.minimum(start + PEEK, stop)
    # Survivors of a short pass pay for their prompt twice, so it is skipped once too many survive.
    short = survival <= 1 - int(peeked.max()) / int(stop.max())
    hidden = _hidden_before(backbone, ids_BT, start, peeked if short else stop)
    _follow(backbone, hidden, ids_BT, start, peeked, alive)
    going = alive & (peeked < stop)
    if len(left := going.any(dim=1).nonzero()[:, 0]):
        ids_BT, start, stop = ids_BT[left], peeked[left], (stop * going)[left]
        hidden = _hidden_before(backbone, ids_BT, start, stop) if short else hidden[left]
        alive[left] = _follow(backbone, hidden, ids_BT, start, stop, alive[left])
    return going.any(dim=1)


def _hidden_before(backbone: Backbone, ids_BT: Tensor, start: Tensor, stop: Tensor) -> Tensor:
    """The states that predict these spans, from a pass that goes no further."""
    places = torch.arange(1, int(stop.max()), device=ids_BT.device)
    wanted_BT = ((start[..., None] <= places) & (places < stop[..., None])).any(dim=1)
    return backbone.hidden(ids_BT[:, : len(places)], wanted_BT)


def _follow(backbone: Backbone, hidden: Tensor, ids: Tensor, start: Tensor, stop: Tensor, alive: Tensor) -> Tensor:
    """Clears `alive` where the top token is not the true one, in ever longer strides."""
    done, stride = 0, 1
    while True:
        places = start[..., None] + torch.arange(done, done + stride, device=start.device)
        sequence, span, step = (alive[..., None] & (places < stop[..., None])).nonzero(as_tuple=True)
        if not len(sequence):
            return alive
        place = places[sequence, span, step]
        missed = ~is_top(backbone, hidden[sequence, place - 1], ids[sequence, place])
        alive[sequence[missed], span[missed]] = False
        done, stride = done + stride, 3 * stride
