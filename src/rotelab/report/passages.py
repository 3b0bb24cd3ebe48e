"""Turns marked tokens into text for the page, within a fixed size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from rotelab.data.tokenizer import Tokenizer
from rotelab.terminal import printable

MOST_TOKENS = 400  # In one passage.
MOST_CHARACTERS = 40  # Of one token.
LONGEST_CHARACTER = 4  # Tokens that one character's bytes can be spread over.
GAP = ("gap", " […] ")

Piece = tuple[str, str]  # A class of the page's stylesheet, and text.


@dataclass(frozen=True)
class Passage:
    """Text from the corpus under a heading, in pieces that are each marked in one way."""

    heading: str
    pieces: tuple[Piece, ...]


def marked_pieces(ids: np.ndarray, marks: Sequence[str], tokenizer: Tokenizer | None) -> list[Piece]:
    """Returns the text of some tokens, with neighbours of one mark joined and control characters shown as escapes."""
    texts = _token_texts(ids.tolist(), tokenizer) if tokenizer else (f"{token} " for token in ids.tolist())
    pieces = []
    for mark, tokens in groupby(zip(marks, texts, strict=True), key=lambda pair: pair[0]):
        text = "".join(text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…" for _, text in tokens)
        pieces.append((mark, "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))))
    return [piece for piece in pieces if piece[1]]


def _token_texts(ids: list[int], tokenizer: Tokenizer) -> Iterator[str]:
    """Each token's text. It is decoded after the one before, which keeps its space, and once its character is whole."""
    lead = done = 0
    for stop in range(1, len(ids) + 1):
        text = tokenizer.decode(ids[lead:stop])
        if text.endswith("\ufffd") and stop - done < 2 * LONGEST_CHARACTER and stop < len(ids):
            yield ""
        else:
            yield text[len(tokenizer.decode(ids[lead:done])) :]
            lead, done = done, stop
