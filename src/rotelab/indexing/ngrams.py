"""Every distinct window of one length in an index, with how often it occurs.

A walk along one shard's suffixes would miss a passage that occurs once in each shard. So windows are
hashed and the hashes sorted through a temporary file, in time linear in the corpus and bounded memory.
Hashes only nominate windows: each count that is reported comes from the index.
"""

import tempfile
from collections.abc import Iterator

import numpy as np

from rotelab.data.shuffle import priority
from rotelab.indexing.suffix_index import REACH, SuffixIndex

CHUNK = 1 << 20  # Windows hashed at once.
PART = 1 << 23  # Hashes sorted at once.
FILTER_BITS = 22


class WindowHasher:
    """A polynomial hash of each window. The seed makes the order of hashes a random order of windows."""

    def __init__(self, length: int, seed: int, most_tokens: int) -> None:
        base = int(priority(np.array([length]), seed, "windows")[0]) | 1
        self.length = length
        self.powers = np.full(most_tokens, base, np.uint64).cumprod()
        self.inverses = np.full(most_tokens, pow(base, -1, 1 << 64), np.uint64).cumprod()

    def __call__(self, symbols: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(symbols) + 1, np.uint64)
        np.multiply(symbols, self.powers[: len(symbols)], out=sums[1:])
        np.cumsum(sums, out=sums)
        hashes = sums[self.length :] - sums[: -self.length]
        hashes *= self.inverses[: len(hashes)]
        # Low ids at a window's start would otherwise leave the top bits, which decide the order, alike.
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        return hashes


class NgramCounter:
    """Counts all of an index's n-grams of one length, by their hashes."""

    def __init__(self, index: SuffixIndex, length: int, seed: int = 0) -> None:
        self.index, self.length = index, length
        self.size = len(index.text) - REACH
        self.hasher = WindowHasher(length, seed, min(CHUNK, self.size) + length)

    def counts(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields distinct hashes, ascending over all the pieces, and the number of n-grams with each."""
        parts = self.size // PART + 1
        cuts = np.array([(part << 64) // parts for part in range(1, parts)], np.uint64)
        with tempfile.TemporaryFile() as spill:
            edges, written = [], 0
            for _, hashes, whole in self._chunks():
                hashes = hashes[whole]
                hashes.sort()
                spill.write(hashes.data)
                edges.append(written + np.concatenate([[0], np.searchsorted(hashes, cuts), [len(hashes)]]))
                written += len(hashes)
            for part in range(parts):
                content = bytearray()
                for edge in edges:
                    spill.seek(8 * edge[part])
                    content += spill.read(8 * (edge[part + 1] - edge[part]))
                hashes = np.frombuffer(content, np.uint64)
                hashes.sort()
                if len(hashes):
                    firsts = np.flatnonzero(np.concatenate([[True], hashes[1:] != hashes[:-1]]))
                    yield hashes[firsts], np.diff(firsts, append=len(hashes))

    def first_positions(self, wanted: np.ndarray) -> np.ndarray:
        """Returns where each of these hashes' n-grams first occurs."""
        order = np.argsort(wanted)
        ordered, shift = wanted[order], np.uint64(64 - FILTER_BITS)
        plausible = np.zeros(1 << FILTER_BITS, bool)
        plausible[ordered >> shift] = True
        firsts = np.full(len(wanted), self.size)
        for start, hashes, whole in self._chunks() if len(wanted) else ():
            places = np.flatnonzero(plausible[(hashes >> shift).view(np.int64)] & whole)
            at = np.minimum(np.searchsorted(ordered, hashes[places]), len(ordered) - 1)
            hit = ordered[at] == hashes[places]
            np.minimum.at(firsts, order[at[hit]], start + places[hit])
        return firsts

    def _chunks(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """A position, the hashes of the windows from there on, and which of them lie within a document."""
        for start in range(0, self.size - self.length + 1, CHUNK):
            symbols = self.index.text[start : min(start + CHUNK + self.length - 1, self.size)]
            hashes = self.hasher(symbols)
            # Between two boundaries, all windows but the last `length` are whole.
            gaps = np.diff(np.flatnonzero(symbols == 0), prepend=-1, append=len(symbols))
            good = np.maximum(gaps - self.length, 0)
            whole = np.repeat(np.tile([True, False], len(gaps)), np.column_stack([good, gaps - good]).ravel())
            yield start, hashes, whole[: len(hashes)]
