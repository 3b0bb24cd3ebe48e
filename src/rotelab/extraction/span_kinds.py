"""Sorts spans as Prashanth et al. (2024) do: recited, reconstructed from a template, or recollected."""

import re

import numpy as np

from rotelab.indexing.suffix_index import SuffixIndex

RECITED_COPIES = 6
COUNTED_TOKENS = 32
LONGEST_PERIOD = 256  # Pieces, in a template with numbers.
_PIECE = re.compile(r"\b0[xX][0-9a-fA-F]{1,18}\b|[0-9]{1,18}|[^\s0-9]+")


def count_copies(ids: np.ndarray, index: SuffixIndex) -> int:
    """Returns how often a span is in the training data: the lower median over its stretches of 32 tokens."""
    length = min(COUNTED_TOKENS, len(ids))
    stretches = ids[: len(ids) // length * length].reshape(-1, length)
    return int(np.quantile(index.count_many(stretches), 0.5, method="lower"))


def kind_of(copies: int, template: bool) -> str | None:
    """Returns the first kind that fits. Text that is no template and was never trained on has none."""
    if copies >= RECITED_COPIES:
        return "recited"
    if template:
        return "reconstructed"
    return "recollected" if copies else None


def is_template(text: str) -> bool:
    """Says whether a text repeats itself, exactly or with numbers that move in fixed steps."""
    return _repeats(text[1:-1]) or _increments(_PIECE.findall(text))


def _repeats(text: str) -> bool:
    """Says whether a text has a period of at most half its length. The shortest is where its first half recurs."""
    period = text.find(text[: (len(text) + 1) // 2], 1)
    return period > 0 and text.startswith(text[period:])


def _increments(pieces: list[str]) -> bool:
    pieces = pieces[1:-1] if len(pieces) > 4 else pieces  # A span may cut its first and last.
    values = [
        int(piece, 16 if piece[1:2] in ("x", "X") else 10) if "0" <= piece[0] <= "9" else piece for piece in pieces
    ]
    return any(_moves_evenly(values, period) for period in range(1, min(len(values) // 2, LONGEST_PERIOD) + 1))


def _moves_evenly(values: list[int | str], period: int) -> bool:
    steps: dict[int, int] = {}
    for at, (before, after) in enumerate(zip(values, values[period:], strict=False)):
        if isinstance(before, int) and isinstance(after, int):
            if steps.setdefault(at % period, after - before) != after - before:
                return False
        elif before != after:
            return False
    return any(steps.values())
