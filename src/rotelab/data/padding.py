"""Finds the padding in sequences that come without a mask, and asks where it cannot tell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rotelab.data.sequences import Sequences, SequenceSource, evenly_spaced
from rotelab.errors import InputError
from rotelab.storage.cache import digest

INSPECTED_TOKENS = 1 << 22
TELLING_RUN = 3  # Real text seldom begins or ends with so many of one special token.
EXCESS = 10  # Runs at the ends are suspect when they are this many times as common as runs inside.


@dataclass(frozen=True)
class SpecialIds:
    """The ids that a model may have been padded with."""

    pad: int | None = None
    boundaries: tuple[int, ...] = ()  # Its start and end tokens, which often pad too.


@dataclass(frozen=True)
class Padding:
    """Runs of `token` at either end of a sequence are padding."""

    token: int
    keep_end: bool = False  # The first of a closing run is the sequence's own end token.

    def strip(self, sequences: Sequences) -> Sequences:
        """Returns the sequences without it."""
        before, after = _end_runs(sequences, self.token)
        if not (before.any() or after.any()):
            return sequences
        after = np.maximum(after - self.keep_end, 0)
        return sequences.cut(np.arange(len(sequences)), before, np.maximum(sequences.lengths - before - after, 0))


@dataclass(frozen=True)
class UnpaddedSource:
    """A source whose padding is taken off as it is read."""

    source: SequenceSource
    padding: Padding

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def digest(self) -> str:
        return digest([self.source.digest, self.padding.token, self.padding.keep_end])

    def take(self, ids: np.ndarray) -> Sequences:
        return self.padding.strip(self.source.take(ids))


def special_ids(config: Mapping[str, Any]) -> SpecialIds:
    """Reads them from a model's config."""
    config = {**config.get("text_config", {}), **{key: value for key, value in config.items() if value is not None}}
    named = (np.atleast_1d(config.get(key, [])).tolist() for key in ("eos_token_id", "bos_token_id"))
    return SpecialIds(config.get("pad_token_id"), tuple(dict.fromkeys(token for ids in named for token in ids)))


def find_padding(source: SequenceSource, special: SpecialIds, advice: str) -> Padding | None:
    """The padding of these sequences, if any. Where it could be real tokens too, the error ends with `advice`.

    The model's padding id is padding unless it also serves as a token. One that does, such as the end token, is
    taken as real unless it forms runs at the ends, and then nothing in the ids says how many of those count.
    """
    count, length = source.shape
    inspected = min(count, INSPECTED_TOKENS // max(length, 1) + 1)
    sequences = evenly_spaced(source, inspected)
    for token in dict.fromkeys(token for token in (special.pad, *special.boundaries) if token is not None):
        before, after = _end_runs(sequences, token)
        middles = Padding(token).strip(sequences).tokens == token
        if token not in special.boundaries and not middles.any():
            if before.any() or after.any() or inspected < count:
                return Padding(token)
            continue
        runs = np.concatenate([before, after])
        expected = len(runs) * (middles[1:] & middles[:-1]).sum() / max(len(middles), 1)
        if runs.max(initial=0) >= TELLING_RUN and (runs > 1).sum() > EXCESS * expected:
            raise InputError(
                f"{(np.maximum(before, after) > 1).sum():,} of {len(sequences):,} sequences begin or end with a run of "
                f"the id {token}, which is also a real token, so it is unclear which of those the loss saw. "
                + advice.format(token=token)
            )
    return None


def _end_runs(sequences: Sequences, token: int) -> tuple[np.ndarray, np.ndarray]:
    """The length of each sequence's opening and closing run of `token`."""
    starts, stops = sequences.offsets[:-1], sequences.offsets[1:]
    others = np.concatenate([[-1], np.flatnonzero(sequences.tokens != token), [len(sequences.tokens)]])
    first, last = others[np.searchsorted(others, starts)], others[np.searchsorted(others, stops) - 1]
    return np.minimum(first, stops) - starts, stops - np.maximum(last + 1, starts)
