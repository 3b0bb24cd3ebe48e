"""Sequences of token ids, of any lengths, each knowing which of its tokens count."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import xxhash

from rotelab.errors import InputError, require

KEY = np.dtype("S16")
BLOCK_TOKENS = 10**7


@dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """Sequences held in memory, end to end and without padding.

    A *target* is a token that the training loss saw, and only targets enter a score. Other tokens, such as a
    masked prompt's, are context. A sequence's first token is never a target, since nothing predicts it.
    """

    tokens: np.ndarray
    offsets: np.ndarray  # Where each sequence starts in `tokens`, and then where the last one stops.
    mask: np.ndarray | None = None  # For each token, whether it has a label. None: all do.
    width: int = 0  # Of the array that they came from, which an empty set could not show.

    @classmethod
    def from_array(cls, array: np.ndarray) -> Sequences:
        """Wraps an array of [sequences, length]."""
        return cls(np.asarray(array).reshape(-1), np.arange(len(array) + 1) * array.shape[1], width=array.shape[1])

    @classmethod
    def from_lengths(cls, tokens: np.ndarray, lengths: Any, mask: np.ndarray | None = None) -> Sequences:
        """Cuts a stream of tokens into sequences of these lengths."""
        return cls(tokens, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), mask)

    @classmethod
    def concatenate(cls, parts: Iterable[Sequences]) -> Sequences:
        """Joins several sets of sequences, in order."""
        parts = list(parts)
        masked = any(part.mask is not None for part in parts)
        return cls.from_lengths(
            np.concatenate([part.tokens for part in parts], dtype=np.int64, casting="unsafe"),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.targets for part in parts]) if masked else None,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.tokens[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def __repr__(self) -> str:
        return f"<{len(self):,} sequences of up to {self.shape[1]:,} tokens>"

    @cached_property
    def lengths(self) -> np.ndarray:
        """The tokens in each sequence."""
        return np.diff(self.offsets)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The number of sequences, and the length of the longest."""
        return len(self), int(self.lengths.max(initial=self.width))

    @cached_property
    def targets(self) -> np.ndarray:
        """For each token, whether it is a target."""
        targets = np.ones(len(self.tokens), bool) if self.mask is None else self.mask.copy()
        targets[self.offsets[:-1][self.lengths > 0]] = False
        return targets

    @cached_property
    def target_counts(self) -> np.ndarray:
        """The number of targets in each sequence."""
        if self.mask is None:
            return np.maximum(self.lengths - 1, 0)
        return np.diff(np.concatenate([[0], np.cumsum(self.targets)])[self.offsets])

    @property
    def owners(self) -> np.ndarray:
        """For each token, the number of its sequence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def is_plain(self) -> bool:
        """Whether all have one length, and every token but the first is a target."""
        return bool((self.target_counts == self.shape[1] - 1).all())

    @property
    def array(self) -> np.ndarray:
        """The tokens as [sequences, length], for work that cannot take unequal lengths or masks."""
        require(self.is_plain, "this needs sequences of one length, with no padding and no masked tokens")
        return self.tokens.reshape(self.shape)

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """The tokens, padded on the right with 0, and which are targets. Both are [sequences, longest]."""
        real = np.arange(self.shape[1]) < self.lengths[:, None]
        tokens, targets = np.zeros(self.shape, np.int64), np.zeros(self.shape, bool)
        tokens[real], targets[real] = self.tokens, self.targets
        return tokens, targets

    def take(self, ids: np.ndarray) -> Sequences:
        """The sequences with these numbers."""
        return self.cut(ids, 0, self.lengths[ids])

    def cut(self, ids: np.ndarray, start: np.ndarray | int, lengths: np.ndarray) -> Sequences:
        """A piece of each of these sequences: `lengths` tokens from the place `start`."""
        firsts = self.offsets[:-1][ids] + start
        places = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
        return Sequences.from_lengths(self.tokens[places], lengths, None if self.mask is None else self.mask[places])

    def windows_of(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Every stretch of `length` tokens that holds no masked one: its sequence, and where in that it starts."""
        owner = self.owners
        place = np.arange(len(owner)) - self.offsets[owner]
        fits = place + length <= self.lengths[owner]
        if self.mask is not None:
            masked = np.concatenate([[0], np.cumsum(self.masked)])
            fits &= masked[np.minimum(np.arange(len(owner)) + length, len(owner))] == masked[:-1]
        return owner[fits], place[fits]

    @property
    def masked(self) -> np.ndarray:
        """For each token, whether the loss left it out. A first token, never a target, goes with the second."""
        masked, firsts = ~self.targets, self.offsets[:-1][self.lengths > 1]
        masked[firsts] = masked[firsts + 1]
        return masked

    @cached_property
    def keys(self) -> np.ndarray:
        """A hash of each sequence's tokens and targets, whatever type the ids are stored in."""
        keys, masked = [], self.target_counts < self.lengths - 1
        for (start, stop), has_mask in zip(pairwise(self.offsets.tolist()), masked.tolist(), strict=True):
            ids = self.tokens[start:stop].astype("<i8")
            keys.append(
                xxhash.xxh3_128_digest((np.where(self.targets[start:stop], ids, ~ids) if has_mask else ids).data)
            )
        return np.array(keys, KEY)

    @cached_property
    def digest(self) -> str:
        """A hash of all the sequences."""
        return xxhash.xxh3_128_hexdigest(self.keys.tobytes())


class SequenceSource(Protocol):
    """Sequences by number, which may be too many to hold in memory."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of sequences, and a length that none exceeds."""

    @property
    def digest(self) -> str:
        """Changes whenever a sequence does."""

    def take(self, ids: np.ndarray) -> Sequences:
        """Reads the sequences with these numbers."""


@dataclass(frozen=True)
class ArraySource:
    """An array of [sequences, length], perhaps memory-mapped."""

    array: np.ndarray
    digest: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def take(self, ids: np.ndarray) -> Sequences:
        return Sequences.from_array(self.array[ids])


def evenly_spaced(source: SequenceSource, count: int) -> Sequences:
    """Reads at most `count` sequences, evenly spaced from the first to the last."""
    return source.take(np.unique(np.linspace(0, source.shape[0] - 1, count).astype(np.int64)))


def blocks_of(source: SequenceSource, ids: np.ndarray | None = None, tokens: int = BLOCK_TOKENS) -> Iterator[Sequences]:
    """Reads all the sequences, or those in `ids`, about so many `tokens` at a time."""
    count, size = source.shape[0] if ids is None else len(ids), tokens // source.shape[1] + 1
    for start in range(0, count, size):
        yield source.take(np.arange(start, min(start + size, count)) if ids is None else ids[start : start + size])


def first_copies(source: SequenceSource) -> np.ndarray:
    """Returns, for each sequence, the number of the first that is identical. One with no target is its own first."""
    parts = [(block.keys, block.target_counts) for block in blocks_of(source)]
    keys, target_counts = map(np.concatenate, zip(*parts, strict=True))
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return np.where(target_counts > 0, firsts[which], np.arange(len(keys)))


def as_array(tokens: Any) -> np.ndarray:
    """Checks a caller's array, tensor or nested lists of ids, and returns it as [sequences, length]."""
    try:
        array = np.asarray(tokens.cpu() if hasattr(tokens, "cpu") else tokens)
    except ValueError as error:
        raise InputError("every sequence of tokens must have the same length") from error
    require(array.ndim == 2, f"tokens must be [sequences, length], not of shape {array.shape}")
    require(array.dtype.kind in "iu" or not array.size, f"tokens must be integer ids, not {array.dtype}")
    return array if array.size else array.astype(np.int64)


def as_ids(tokens: Any) -> np.ndarray:
    """Checks a caller's single sequence of ids, and returns it as an array."""
    ids = np.asarray(tokens.cpu() if hasattr(tokens, "cpu") else tokens)
    if ids.ndim != 1:  # Not `require`, whose message would be made for every document.
        raise InputError(f"expected one sequence of token ids, not {tokens!r:.40}")
    return ids if ids.dtype.kind in "iu" else as_array(ids[None])[0]
