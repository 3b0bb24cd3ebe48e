"""Extraction as cached measures. Only a cache miss imports torch."""

from typing import Any

import numpy as np

from rotelab.data.sequences import Sequences
from rotelab.data.tokenizer import Tokenizer
from rotelab.runs.measure import Batches, Measure

VERSION = 1  # Part of every cached verdict's key.


def with_spans(tokens: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Rows followed by their spans, so that a row's key covers what was asked of it."""
    return np.concatenate([tokens, spans.reshape(len(tokens), -1)], axis=1, dtype=np.int32, casting="unsafe")


def greedy(spans: int, batch_size: int | None) -> Measure:
    """Takes rows from `with_spans`."""

    def compute(model: Any, rows: Sequences) -> Batches:
        from rotelab.scoring.backbone import Backbone
        from rotelab.scoring.greedy import verdict_batches

        tokens, asked = np.split(rows.array, [-2 * spans], axis=1)
        return verdict_batches(Backbone(model), tokens, asked.reshape(len(rows), spans, 2), batch_size)

    return Measure(["greedy", VERSION, spans], compute)


def generated(suffix: int, beams: int, batch_size: int | None) -> Measure:
    def compute(model: Any, rows: Sequences) -> Batches:
        from rotelab.scoring.backbone import Backbone
        from rotelab.scoring.decoding import generated_batches

        return generated_batches(Backbone(model), rows.array, suffix, beams, batch_size)

    return Measure(["generated", VERSION, suffix, beams], compute)


def log_chance(suffix: int, temperature: float, top_k: int | None, batch_size: int | None) -> Measure:
    def compute(model: Any, rows: Sequences) -> Batches:
        from rotelab.scoring.backbone import Backbone
        from rotelab.scoring.decoding import log_chance_batches

        return log_chance_batches(Backbone(model), rows.array, suffix, temperature, top_k, batch_size)

    return Measure(["chance", VERSION, suffix, temperature, top_k], compute)


def retokenise(
    tokens: np.ndarray, contexts: list[int], suffix: int, ours: Tokenizer, theirs: Tokenizer
) -> tuple[np.ndarray, np.ndarray]:
    """The same text in another model's ids, padded on the right, and the spans that stand for each suffix.

    A span holds the tokens that begin within the suffix's text. The text's very last token is left
    out, since the window may have cut it short.
    """
    texts = [ours.decode(row) for row in tokens]
    encoded = theirs.backend.encode_batch(texts, add_special_tokens=False)
    rows = np.zeros((len(tokens), max(2, *(len(each.ids) for each in encoded))), np.int64)
    spans = np.empty((len(tokens), len(contexts), 2), np.int64)
    for at, (row, each) in enumerate(zip(tokens, encoded, strict=True)):
        rows[at, : len(each.ids)] = each.ids
        edges = [[len(ours.decode(row[:end])) for end in (context, context + suffix)] for context in contexts]
        spans[at] = np.minimum(np.searchsorted([start for start, _ in each.offsets], edges), len(each.ids) - 1)
    # A span is never empty, which would pass unseen, and never lacks a prompt.
    spans[..., 0] = np.maximum(spans[..., 0], 1)
    spans[..., 1] = np.maximum(spans[..., 1], spans[..., 0] + 1)
    return rows, spans
