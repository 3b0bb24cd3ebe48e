"""Scores the target tokens of sequences, in one pass that never holds all logits."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rotelab.data.sequences import Sequences
from rotelab.errors import InputError, NonFinite, require, require_at_least
from rotelab.outcomes import AnyOutcome, BuiltInOutcome, OutcomeLike, resolve_outcomes
from rotelab.progress import progress
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.batching import Batches, in_batches, padded_batch, tile_positions
from rotelab.scoring.inputs import sequences_for
from rotelab.scoring.predictions import Predictions, predict
from rotelab.scoring.view import evaluating


def score(
    model: Any,
    tokens: Any,
    labels: Any = None,
    outcomes: Iterable[OutcomeLike] | None = None,
    per_token: bool = False,
    batch_size: int | None = None,
) -> pd.DataFrame:
    """Scores sequences under a causal language model, in float32, and leaves the model as it was.

    Args:
        model: A transformers model. It may be in training mode, and wrapped by PEFT, DDP or torch.compile.
        tokens: Token ids: lists of any lengths, an array, or a BatchEncoding, dict, Dataset or DataFrame with
            `input_ids` and perhaps `attention_mask` and `labels`. Padding may be on either side.
        labels: Shaped like `tokens`, with -100 where a token is only context, as transformers takes them.
        outcomes: Built-in names, `Outcome`s or functions. By default: `loglik` and `entropy` in nats per token;
            `rank`, the number of tokens that beat the true one; and `accuracy`, how often greedy decoding picks
            it, a tie going to the lowest id. `min_k` and `min_k_pp` are Min-K% and Min-K%++: the mean of the lowest
            fifth of the targets' log-likelihoods, or of their z-scores. `per_token` gives each of those.
        per_token: Whether to give each target's own values.
        batch_size: The most sequences in one pass. By default it is chosen for the device.

    Returns:
        A row for each sequence and a column for each outcome, holding the mean over the sequence's targets: its
        labelled tokens after the first. With no target, the means are NaN. With `per_token`, a row for each
        target: its `sequence`, its `position` from 0 without padding, its `token`, and the outcomes.

    Example:
        rotelab.score(model, tokenizer(["A first text.", "And a longer second text."]))
    """
    require_at_least("batch_size", batch_size, 1)
    resolved = resolve_outcomes(outcomes)
    sequences = sequences_for(model, tokens, labels)
    require(
        sequences.targets.any() or not len(sequences),
        "there is nothing to score: a sequence needs at least 2 tokens, and a label after the first",
    )
    _, firsts, copies = np.unique(sequences.keys, return_index=True, return_inverse=True)
    distinct = sequences.take(firsts)
    # A sequence fills one row of the result, or one for each of its targets.
    sizes = distinct.target_counts if per_token else np.ones(len(distinct), int)
    values, starts = np.empty((sizes.sum(), len(resolved))), np.cumsum(sizes) - sizes
    compute = token_batches if per_token else score_batches
    with evaluating(model), progress("Scoring", distinct.lengths.sum()) as advance:
        for batch, scored in compute(Backbone(model), distinct, batch_size, resolved.values()):
            values[_ranges(starts[batch], sizes[batch])] = scored
            advance(distinct.lengths[batch].sum())
    table = pd.DataFrame(values[_ranges(starts[copies], sizes[copies])], columns=list(resolved))
    if not per_token:
        return table
    places, owners = np.flatnonzero(sequences.targets), np.repeat(np.arange(len(sequences)), sequences.target_counts)
    index = {"sequence": owners, "position": places - sequences.offsets[owners], "token": sequences.tokens[places]}
    return pd.DataFrame(index, dtype=np.int64).join(table)


def score_batches(
    backbone: Backbone, sequences: Sequences, batch_size: int | None, outcomes: Iterable[OutcomeLike] | None = None
) -> Batches:
    """Yields the numbers of some sequences and their means over targets, as [sequences, outcomes], until all are done.

    A sequence with no target gets NaN.
    """
    resolved, counts = resolve_outcomes(outcomes).values(), sequences.target_counts
    for batch, values in token_batches(backbone, sequences, batch_size, resolved):
        starts = np.cumsum(counts[batch]) - counts[batch]
        means = np.add.reduceat(values, starts, dtype=float) / counts[batch, None]
        for at, outcome in enumerate(resolved):
            if isinstance(outcome, BuiltInOutcome) and outcome.lowest_share:
                means[:, at] = [
                    _lowest_mean(part, outcome.lowest_share) for part in np.split(values[:, at], starts[1:])
                ]
        yield batch, means
    if len(empty := np.flatnonzero(counts == 0)):
        yield empty, np.full((len(empty), len(resolved)), np.nan)


def token_batches(
    backbone: Backbone, sequences: Sequences, batch_size: int | None, outcomes: Iterable[AnyOutcome]
) -> Batches:
    """Yields the numbers of some sequences and the values of their targets in turn, as [targets, outcomes]."""
    outcomes, lengths = list(outcomes), _input_lengths(sequences, backbone.switches)
    backbone.check(sequences.tokens, int(lengths.max(initial=0)) + 1)
    built_in = all(isinstance(outcome, BuiltInOutcome) for outcome in outcomes)
    tile = tile_positions(backbone, whole=not built_in)
    variance = any(isinstance(outcome, BuiltInOutcome) and outcome.needs_variance for outcome in outcomes)

    def score_tile(hidden_PD: Tensor, targets_P: Tensor) -> Tensor:
        predictions = predict(backbone, hidden_PD, targets_P, variance, whole=not built_in)
        return torch.stack(
            [predictions.loglik.float(), *(_evaluate(outcome, predictions) for outcome in outcomes)], dim=1
        )

    def score_batch(batch: np.ndarray) -> Tensor:
        ids_BT, targets_BT = padded_batch(backbone, sequences, batch, int(lengths[batch].max()) + 1)
        wanted_BT = targets_BT[:, 1:]
        if sequences.target_counts[batch].sum() == wanted_BT.numel():
            hidden_PD = backbone.hidden(ids_BT[:, :-1]).flatten(end_dim=1)
        else:
            hidden_PD = backbone.hidden(ids_BT[:, :-1], wanted_BT)[wanted_BT]
        return torch.cat(list(map(score_tile, hidden_PD.split(tile), ids_BT[targets_BT].split(tile), strict=True)))

    # A user's function may not be safe in threads.
    for batch, values in in_batches(backbone, lengths, score_batch, batch_size, threaded=built_in):
        finite = np.asarray(np.isfinite(values).all(axis=0))
        if not finite[0]:  # The log-likelihood tells the model's faults from an outcome's.
            raise NonFinite(f"the model gives non-finite scores in {backbone.precision}")
        require(finite.all(), f"the outcome {outcomes[finite[1:].argmin()].name} gives non-finite values")
        yield batch, values[:, 1:]


def _lowest_mean(values: np.ndarray, share: float) -> float:
    count = max(1, int(share * len(values)))
    return float(np.partition(values, count - 1)[:count].mean(dtype=float))


def _input_lengths(sequences: Sequences, switches: list[int]) -> np.ndarray:
    """The tokens that each sequence puts through the model: those before its last target.

    Where the rotary frequencies depend on the length, enough stay to keep those of the whole sequence.
    """
    scored, lengths = sequences.target_counts > 0, np.maximum(sequences.lengths - 1, 0)
    if sequences.mask is None:
        return lengths
    floors = np.array([-1, *switches])[np.searchsorted(switches, lengths)] + 1
    last_targets = np.flatnonzero(sequences.targets)[np.cumsum(sequences.target_counts)[scored] - 1]
    lengths[scored] = np.maximum(last_targets - sequences.offsets[:-1][scored], floors[scored])
    return lengths * scored


def _evaluate(outcome: AnyOutcome, predictions: Predictions) -> Tensor:
    values = outcome.per_token(predictions)
    if not isinstance(values, Tensor | np.ndarray) or values.shape != predictions.targets.shape:
        given = f"shape {list(values.shape)}" if hasattr(values, "shape") else type(values).__name__
        raise InputError(f"the outcome {outcome.name} must give one value for each target, not {given}")
    return torch.as_tensor(values, dtype=torch.float32, device=predictions.targets.device)


def _ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
