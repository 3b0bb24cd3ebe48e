"""Groups sequences of similar length into batches, and sizes batches and tiles of logits for the device."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rotelab.data.sequences import Sequences
from rotelab.errors import InputError, one_line
from rotelab.process import reuse_freed_blocks
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.linear import FastLinear
from rotelab.scoring.precision import process_settings, thread_settings
from rotelab.scoring.threads import worker_count, worker_threads

PADDING_SHARE = 1 / 16  # Of a full batch's tokens. More padding than this costs more than another pass.
FEWEST_TOKENS = 256  # For a thread. With fewer, reading the weights takes longer than multiplying by them.
PACKING_TOKENS = 3000  # A shorter job would not win back the copy. GPT-2's transposed weights gain ten times as much.
AHEAD = 2  # Batches that are begun or waiting, for each thread.

Batches = Iterator[tuple[np.ndarray, np.ndarray]]  # The numbers of some sequences, and their results.


def in_batches(
    backbone: Backbone,
    lengths: np.ndarray,
    work: Callable[..., Tensor],
    batch_size: int | None,
    scale: float = 1,
    threaded: bool = True,
    advice: Callable[[], tuple] = tuple,
) -> Batches:
    """Calls `work` with the numbers of each batch's sequences, longest first, in smaller batches if memory runs out.

    `lengths` are the tokens that each sequence puts through the model. Those with none are passed over. Without
    a `batch_size`, a batch holds `scale` times the device's usual number of tokens. If `threaded`, several calls may
    run at once. `advice` gives their further arguments: it is asked in the calling thread, so timing cannot change it.
    """
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    ordered, tokens = lengths[order], int(lengths.sum())
    budget = int(scale * batch_tokens(backbone)) if batch_size is None else batch_size * int(lengths.max(initial=0))
    workers = worker_count(min(len(order), tokens // FEWEST_TOKENS)) if threaded and can_thread(backbone) else 1

    def attempt(batch: np.ndarray, *more: Any) -> np.ndarray:
        with thread_settings(backbone.precision, backbone.device):
            return work(batch, *more).cpu().numpy()

    reuse_freed_blocks()
    with process_settings(backbone.precision, backbone.device), worker_threads(workers) as pool:
        list((pool.map if workers > 1 else map)(FastLinear.packed, _worth_packing(backbone, tokens)))
        tokens_left, numbers = tokens - np.cumsum(ordered) + ordered, count()
        start, begun = 0, deque[tuple[int, int, Callable[[], np.ndarray]]]()
        while start < len(order) or begun:
            while start < len(order) and len(begun) < (AHEAD * workers if workers > 1 else 1):
                share = _even_share(int(tokens_left[start]), budget, next(numbers), workers) + ordered[start] // 2
                stop = start + _batch_size(backbone, ordered[start:], min(budget, int(share)), batch_size)
                task = partial(attempt, order[start:stop], *advice())
                begun.append((start, stop, pool.submit(task).result if workers > 1 else task))
                start = stop
            first, stop, finish = begun.popleft()
            try:
                result = finish()
            except (RuntimeError, MemoryError) as error:  # A CPU that is out of memory raises a plain RuntimeError.
                if workers > 1:  # The other threads' batches may have taken the memory, and must let go of it.
                    pool.shutdown(cancel_futures=True)
                    workers = 1
                elif stop - first == 1:
                    reason = one_line(error) or "out of memory"
                    raise InputError(
                        f"one sequence of {ordered[first]:,} tokens fails on {backbone.device}: {reason}"
                    ) from error
                start, budget = first, (stop - first) // 2 * int(ordered[first])
                begun.clear()
                continue
            yield order[first:stop], result


def can_thread(backbone: Backbone) -> bool:
    """Says whether several threads may each run a batch.

    A large model's activations would be held once a thread, and LongRoPE keeps its frequencies in the model.
    """
    return backbone.device.type == "cpu" and backbone.plain and not backbone.lean and not backbone.switches


def _worth_packing(backbone: Backbone, tokens: int) -> list[FastLinear]:
    linears = [layer for layer in backbone.model.modules() if isinstance(layer, FastLinear) and layer.packs]
    return [layer for layer in linears if tokens * (1 if layer.held.is_contiguous() else 10) >= PACKING_TOKENS]


def _even_share(tokens_left: int, budget: int, number: int, workers: int) -> int:
    """The tokens for the batch with this number, such that no worker is left alone with the last one."""
    if workers == 1:
        return budget
    batches = -(-tokens_left // max(budget, 1))
    return max(FEWEST_TOKENS, tokens_left // (batches + -(number + batches) % workers))


def _batch_size(backbone: Backbone, left: np.ndarray, budget: int, batch_size: int | None) -> int:
    """How many of the sequences that are left, whose lengths fall, make the next batch."""
    longest = int(left[0])
    coming = left[: max(1, min(budget // longest, batch_size or budget))]
    fits = np.cumsum(longest - coming) <= PADDING_SHARE * batch_tokens(backbone)
    # Padding must not carry a sequence past a length at which the rotary frequencies change.
    fits &= np.searchsorted(backbone.switches, coming) == np.searchsorted(backbone.switches, longest)
    return int(np.count_nonzero(fits))


def padded_batch(backbone: Backbone, sequences: Sequences, batch: np.ndarray, length: int) -> tuple[Tensor, Tensor]:
    """Returns the first `length` ids of these sequences, padded on the right, and which of them are targets."""
    ids, targets = sequences.cut(batch, 0, np.minimum(sequences.lengths[batch], length)).padded()
    return backbone.tensor(ids), torch.from_numpy(targets).to(backbone.device)


def batch_tokens(backbone: Backbone) -> int:
    """Returns the tokens in a batch. A CPU is fastest while activations stay in its cache, and a GPU when full."""
    return max(2048, (1 << 18) // backbone.width) if backbone.device.type == "cpu" else (1 << 25) // backbone.width


def tile_positions(backbone: Backbone, whole: bool = False) -> int:
    """Returns the positions in a tile. On a CPU their logits, a block or the `whole`, should fit its cache."""
    if backbone.device.type != "cpu":
        return max(1, (1 << 27) // backbone.logit_count)
    logits = backbone.head.block if backbone.head and not whole else backbone.logit_count
    return int(np.clip((1 << 20) // logits, min(128, (7 << 20) // logits + 1), 4096))
