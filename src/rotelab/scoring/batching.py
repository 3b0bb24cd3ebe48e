"""Groups sequences of similar length into batches, and sizes batches and tiles of logits for the device."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from rotelab.data.sequences import Sequences
from rotelab.errors import InputError
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.linear import precision_context

PADDING_SHARE = 1 / 16  # Of a full batch's tokens. More padding than this costs more than another pass.

Batches = Iterator[tuple[np.ndarray, np.ndarray]]  # The numbers of some sequences, and their results.


def in_batches(
    backbone: Backbone,
    lengths: np.ndarray,
    work: Callable[[np.ndarray], Tensor],
    batch_size: int | None,
    scale: float = 1,
) -> Batches:
    """Calls `work` with the numbers of each batch's sequences, longest first, in smaller batches if memory runs out.

    `lengths` are the tokens that each sequence puts through the model. Those with none are passed over. Without
    a `batch_size`, a batch holds `scale` times the device's usual number of tokens.
    """
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    ordered = lengths[order]
    budget = int(scale * batch_tokens(backbone)) if batch_size is None else batch_size * int(lengths.max(initial=0))
    start = 0
    while start < len(order):
        longest = int(ordered[start])
        coming = ordered[start : start + max(1, min(budget // longest, batch_size or budget))]
        fits = np.cumsum(longest - coming) <= PADDING_SHARE * batch_tokens(backbone)
        # Padding must not carry a sequence past a length at which the rotary frequencies change.
        fits &= np.searchsorted(backbone.switches, coming) == np.searchsorted(backbone.switches, longest)
        batch = order[start : start + np.count_nonzero(fits)]
        try:
            with precision_context(backbone.precision, backbone.device):
                result = work(batch).cpu().numpy()
        except (RuntimeError, MemoryError) as error:  # A CPU that is out of memory raises a plain RuntimeError.
            if len(batch) == 1:
                reason = " ".join(str(error).split())[:200] or "out of memory"
                raise InputError(f"one sequence of {longest:,} tokens fails on {backbone.device}: {reason}") from error
            budget = len(batch) // 2 * longest
            continue
        yield batch, result
        start += len(batch)


def padded_batch(backbone: Backbone, sequences: Sequences, batch: np.ndarray, length: int) -> tuple[Tensor, Tensor]:
    """Returns the first `length` ids of these sequences, padded on the right, and which of them are targets."""
    ids, targets = sequences.cut(batch, 0, np.minimum(sequences.lengths[batch], length)).padded()
    return backbone.tensor(ids), torch.from_numpy(targets).to(backbone.device)


def batch_tokens(backbone: Backbone) -> int:
    """Returns the tokens in a batch. A CPU is fastest while activations stay in its cache, and a GPU when full."""
    return max(2048, (1 << 19) // backbone.width) if backbone.device.type == "cpu" else (1 << 25) // backbone.width


def tile_positions(backbone: Backbone) -> int:
    """Returns the number of positions whose logits are held at once. On a CPU they should fit its last cache.

    A tile spans the whole vocabulary, so the true token is ranked against the very numbers it is among.
    """
    if backbone.device.type != "cpu":
        return max(1, (1 << 27) // backbone.logit_count)
    return int(np.clip((1 << 20) // backbone.logit_count, min(128, (7 << 20) // backbone.logit_count + 1), 4096))
