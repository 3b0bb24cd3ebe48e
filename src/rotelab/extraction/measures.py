"""Extraction as cached measures. Only a cache miss imports torch."""

from typing import Any

import numpy as np

from rotelab.data.sequences import Sequences
from rotelab.runs.measure import Batches, Measure
lazy from rotelab.scoring.backbone import Backbone
lazy from rotelab.scoring.decoding import generated_batches, log_probability_batches
lazy from rotelab.scoring.greedy import extractable_batches

VERSION = 1  # Part of every cached result's key.


def with_spans(tokens: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Puts each sequence's spans after it, so that its key covers what was asked of it."""
    return np.concatenate([tokens, spans.reshape(len(tokens), -1)], axis=1, dtype=np.int32, casting="unsafe")


def greedy(spans: int, batch_size: int | None) -> Measure:
    """Measures whether greedy decoding gives each span. It takes sequences from `with_spans`."""

    def compute(model: Any, sequences: Sequences) -> Batches:
        tokens, asked = np.split(sequences.array, [-2 * spans], axis=1)
        return extractable_batches(Backbone(model), tokens, asked.reshape(len(sequences), spans, 2), batch_size)

    return Measure(["greedy", VERSION, spans], compute)


def generated(suffix: int, beams: int, batch_size: int | None) -> Measure:
    """Measures the tokens that beam search gives in place of each suffix. One beam is greedy decoding."""

    def compute(model: Any, sequences: Sequences) -> Batches:
        return generated_batches(Backbone(model), sequences.array, suffix, beams, batch_size)

    return Measure(["generated", VERSION, suffix, beams], compute)


def log_probability(suffix: int, temperature: float, top_k: int | None, batch_size: int | None) -> Measure:
    """Measures the log-probability that one sample gives each suffix."""

    def compute(model: Any, sequences: Sequences) -> Batches:
        return log_probability_batches(Backbone(model), sequences.array, suffix, temperature, top_k, batch_size)

    return Measure(["chance", VERSION, suffix, temperature, top_k], compute)
