"""Turns marked tokens into text for the page, within a fixed size."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from rotelab.data.tokenizer import Tokenizer
from rotelab.terminal import printable

MOST_TOKENS = 400  # In one passage.
MOST_CHARACTERS = 40  # Of one token.
GAP = ("gap", " […] ")

Piece = tuple[str, str]  # A class of the page's stylesheet, and text.


@dataclass(frozen=True)
class Passage:
    """Text from the corpus under a heading, in pieces that are each marked in one way."""

    heading: str
    pieces: tuple[Piece, ...]


def marked_pieces(ids: np.ndarray, marks: Sequence[str], tokenizer: Tokenizer | None) -> list[Piece]:
    """Returns the text of some tokens, with neighbours of one mark joined and control characters shown as escapes."""
    texts = tokenizer.token_texts(ids.tolist()) if tokenizer else (f"{token} " for token in ids.tolist())
    pieces = []
    for mark, tokens in groupby(zip(marks, texts, strict=True), key=lambda pair: pair[0]):
        text = "".join(text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…" for _, text in tokens)
        pieces.append((mark, "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))))
    return [piece for piece in pieces if piece[1]]
