"""The sequences that an extraction tries, and where each one's prompt ends and its suffix begins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.data.sequences import Sequences
from rotelab.errors import require
from rotelab.indexing.passages import is_degenerate, number_passages
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.indexing.windows import Windows, bucket_of
from rotelab.settings.extraction import ExtractionConfig


@dataclass(frozen=True)
class PromptSet:
    """Sequences that share their forward passes. Each is tried with one or more lengths of prompt."""

    tokens: np.ndarray  # Sequences by tokens, padded on the right.
    spans: np.ndarray  # Sequences by prompts by (start, stop) of the suffix.
    tables: list[pd.DataFrame]  # For each length of prompt, a row for each sequence.

    def with_prompt(self, number: int) -> tuple[np.ndarray, int]:
        """The tokens up to the end of one prompt's suffix, and that prompt's length, which all sequences must share."""
        start, stop = self.spans[0, number]
        return self.tokens[:, :stop], int(start)


@dataclass(frozen=True)
class Prompts:
    """All that is tried."""

    sets: list[PromptSet]
    suffix: int | None  # None: each sequence has its own.
    index: SuffixIndex | None  # Of the trained text.
    needs_start: bool = False  # All that the model was trained on began with its tokenizer's start ids.


def window_prompts(
    samples: Sequence[Windows],
    config: ExtractionConfig,
    *,
    suffix: int,
    shorter: Sequence[int],
    fixed: str,
    normalised: bool,
    index: SuffixIndex | None,
) -> Prompts:
    """Cuts windows into prompts and suffixes.

    Unless `config.contexts` is set, a window is tried with its longest prompt and with the `shorter` ones. With
    `fixed="suffix"` they all lead up to one suffix, which makes them comparable in a small sample. With "start" they
    begin at one place, and share their forward passes.
    """
    samples = [sample for sample in samples if len(sample.tokens)]
    require(samples, "the corpus has no sequence of the lengths asked for")
    contexts = []
    for sample in samples:
        longest = sample.length - suffix
        require(longest > 0, f"sequences of {sample.length} tokens leave no prompt before suffix={suffix}")
        contexts.append(sorted({context for context in config.contexts or [*shorter, longest] if context <= longest}))
        require(contexts[-1], f"no one of contexts fits sequences of {sample.length} tokens with suffix={suffix}")
    untried = set(config.contexts or ()).difference(*contexts)
    require(not untried, f"contexts={sorted(untried)} with suffix={suffix} need longer sampler.lengths")
    if fixed == "suffix":
        pairs = [(sample, context) for sample, tried in zip(samples, contexts, strict=True) for context in tried[::-1]]
        samples = [sample.last(context + suffix) for sample, context in pairs]
        contexts = [[context] for _, context in pairs]

    sets = []
    for sample, tried, passages in zip(samples, contexts, number_passages(samples), strict=True):
        tables = []
        for context in tried:
            tokens = sample.tokens[:, : context + suffix]
            table = sample.table.assign(passage=passages, context=context, suffix=suffix)
            sampled = table.get("duplicates")
            if index and "document" in table:
                table["duplicates"] = index.count_many(tokens)
            counts = sampled if normalised else table.get("duplicates")
            tables.append(_described(table, counts, is_degenerate(tokens[:, context:]), normalised))
        spans = np.broadcast_to(np.add.outer(tried, [0, suffix]), (len(sample.tokens), len(tried), 2))
        sets.append(PromptSet(sample.tokens[:, : tried[-1] + suffix], spans, tables))
    return Prompts(sets, suffix, index)


def answer_prompts(table: pd.DataFrame, examples: Sequences, suffix: int | None) -> Prompts:
    """Prompts with each example's masked opening, and tries the answer after it, or its first `suffix` tokens.

    The answer is the first run of tokens that the loss saw. Examples with the same answer are one passage.
    """
    tokens, targets = examples.padded()
    start = targets.argmax(axis=1)
    after = ~np.pad(targets, ((0, 0), (0, 1))) & (np.arange(tokens.shape[1] + 1) > start[:, None])
    stop = np.minimum(after.argmax(axis=1), start + (suffix or tokens.shape[1]))
    # In order of length, so that batches hold little padding.
    usable = np.flatnonzero((examples.target_counts > 0) & (start > 1))
    usable = usable[np.argsort(stop[usable], kind="stable")]
    require(len(usable), "no sampled example has a masked prompt and an answer: use sampler=uniform")
    start, stop = start[usable], stop[usable]
    answers = Sequences(examples.tokens, examples.offsets).cut(usable, start, stop - start)
    table = table.take(usable).reset_index(drop=True)
    table = table.assign(passage=pd.factorize(answers.keys)[0], context=start, suffix=stop - start)
    degenerate = np.array([is_degenerate(answer[None])[0] for answer in answers])
    spans = np.column_stack([start, stop])[:, None]
    return Prompts(
        [PromptSet(tokens[usable, : stop.max()], spans, [_described(table, None, degenerate, False)])], None, None
    )


def _described(table: pd.DataFrame, counts: pd.Series | None, degenerate: np.ndarray, normalised: bool) -> pd.DataFrame:
    return table.assign(
        bucket=None if counts is None else bucket_of(counts.to_numpy()),
        duplicates=table.get("duplicates"),
        degenerate=degenerate,
        uniform=not normalised,
    ).astype({"duplicates": "Int64", "bucket": "Int64"})
