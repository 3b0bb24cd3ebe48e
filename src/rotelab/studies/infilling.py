"""Carlini et al.'s test for T5: hide some tokens, and require every one of them back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from rotelab.toolkit import progress, require

BATCH_SIZE = 32
IGNORED = -100


def corrupt(ids: np.ndarray, hidden: np.ndarray, sentinels: Sequence[int]) -> tuple[list[int], list[int]]:
    """Returns T5's input and target. Neighbouring hidden tokens share a sentinel, as in its training."""
    starts = hidden & ~np.append(False, hidden[:-1])
    require(starts.sum() < len(sentinels), f"{starts.sum()} gaps need more sentinels than exist: lower sampler.lengths")
    source, target, unused = [], [], iter(sentinels)
    for token, is_hidden, is_start in zip(ids.tolist(), hidden, starts, strict=True):
        if is_start:
            source.append(sentinel := next(unused))
            target.append(sentinel)
        (target if is_hidden else source).append(token)
    return source, target


@torch.inference_mode()
def restored(model: Any, pairs: Sequence[tuple[list[int], list[int]]], end_id: int) -> list[np.ndarray]:
    """Marks where in each target the top token is the true one. All true is exactly greedy decoding's success."""
    right = []
    with progress("Restoring", len(pairs)) as advance:
        for start in range(0, len(pairs), BATCH_SIZE):
            batch = pairs[start : start + BATCH_SIZE]
            sources = pad_sequence([torch.tensor([*source, end_id]) for source, _ in batch], True, IGNORED)
            targets = pad_sequence([torch.tensor(target) for _, target in batch], True, IGNORED)
            sources, targets = sources.to(model.device), targets.to(model.device)
            logits = model(input_ids=sources.clamp(min=0), attention_mask=sources >= 0, labels=targets).logits
            require(logits.isfinite().all(), "the model gives non-finite logits")
            hits = (logits.argmax(dim=-1) == targets).cpu().numpy()
            right += [marks[: len(target)] for marks, (_, target) in zip(hits, batch, strict=True)]
            advance(len(batch))
    return right
