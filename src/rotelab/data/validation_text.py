"""Validation text as sequences that are packed like the trained ones."""

from dataclasses import dataclass, replace

import numpy as np

from rotelab.data.sequences import ArraySource, Sequences, SequenceSource
from rotelab.data.texts import Texts
from rotelab.data.tokenized import tokenize_corpus
from rotelab.data.tokenizer import Tokenizer
from rotelab.storage.cache import Cache


def pack_like(trained: np.ndarray, texts: Texts, tokenizer: Tokenizer, cache: Cache) -> SequenceSource:
    """Cuts text into sequences that are packed as `trained`, an array of [sequences, length], was.

    Documents get end tokens and start ids only if the trained sequences hold them, and every sequence begins
    with the start ids if every trained one does. Otherwise those tokens alone would tell the two apart.
    """
    leading = len(tokenizer.start_ids) if tokenizer.has_start(trained).all() else 0
    rest = trained[:, leading:]
    encoder = tokenizer if np.isin(tokenizer.start_ids, rest).all() else replace(tokenizer, start_ids=())
    corpus = tokenize_corpus(texts, encoder, cache, separated=bool((rest == tokenizer.end_id).any()))
    source = corpus.sequences(trained.shape[1])
    return _Started(source, tokenizer) if leading else source


@dataclass(frozen=True)
class _Started:
    """Sequences that each begin with the tokenizer's start ids."""

    source: ArraySource
    tokenizer: Tokenizer

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def digest(self) -> str:
        return f"{self.source.digest}/{self.tokenizer.start_ids}"

    def take(self, ids: np.ndarray) -> Sequences:
        return Sequences.from_array(self.tokenizer.with_start(self.source.array[ids]))
