"""Long documents in pieces that are small enough to tokenise, and give the ids that the whole would."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from rotelab.data.tokenizer import Tokenizer
from rotelab.storage.limits import require_memory

PIECE = 1 << 17  # Characters tokenised as one string.
CONTEXT = 1 << 10  # Characters on either side of a cut that are taken to bear on its tokens.
CUTS_TRIED = 16
LONGEST_WORD = 1 << 12  # Training a BPE takes time in the square of a word's length.
BYTES_PER_CHARACTER = 150  # Memory while one string is tokenised.
# Byte-level tokenizers never merge across a line break that stands between two visible characters.
_LINE_SEAM = re.compile(r"(?<=\S\n)(?=\S)")
_WORD_SEAM = re.compile(r"(?<=\S)(?=\s)")
_WORD_START = re.compile(r"(?<=\s)(?=\S)")
_ONE_WORD = re.compile(r"[^\W\d_]+|\d+|(?:[^\w\s]|_)+|\s+")


def rough_pieces(parts: Iterable[str]) -> Iterator[str]:
    """Cuts a text into pieces of about `PIECE` characters, at a line's or a word's end where there is one."""
    held: list[str] = []
    size = 0
    for part in parts:
        held.append(part)
        if (size := size + len(part)) < 2 * PIECE:
            continue
        text, start = "".join(held), 0
        while len(text) - start >= 2 * PIECE:
            window = (text, start + PIECE, start + 2 * PIECE)
            seam = _LINE_SEAM.search(*window) or _WORD_SEAM.search(*window)
            stop = seam.start() if seam else start + PIECE
            yield text[start:stop]
            start = stop
        held, size = [text[start:]], len(text) - start
    if size:
        yield "".join(held)


def exact_pieces(parts: Iterable[str], tokenizer: Tokenizer) -> Iterator[tuple[str, str]]:
    """Cuts a text only where no token crosses, and yields each piece after the text that leads up to it.

    A piece's ids are those of `context + piece`, minus those of `context`. Any mark that the tokenizer puts at
    the start of a string, as SentencePiece's do, falls in the context. Text with no such place stays whole.
    """
    context, size = "", 0
    held: list[str] = []
    for piece in rough_pieces(parts):
        cut = _clean_cut(held[-1], piece, tokenizer) if held and tokenizer.can_be_cut else None
        if cut is not None:
            text = "".join(held) + piece[:cut]
            yield context, text
            context, held, size = text[-CONTEXT:], [], 0
        held.append(piece[cut:])
        if (size := size + len(held[-1])) > 4 * PIECE:
            what = f"tokenising {size:,} characters that cannot be cut apart"
            require_memory(size * BYTES_PER_CHARACTER, what, "split them into lines or documents")
    if held:
        yield context, "".join(held)


def _clean_cut(before: str, piece: str, tokenizer: Tokenizer) -> int | None:
    """The first place in `piece`, beside white space, where the tokens on its left ignore the text on its right."""
    text, start = before[-CONTEXT:] + piece, min(len(before), CONTEXT)
    seams = chain(*(islice(seam.finditer(text, start), CUTS_TRIED) for seam in (_LINE_SEAM, _WORD_SEAM, _WORD_START)))
    for place in (seam.start() for seam in seams if seam.start() + CONTEXT <= len(text)):
        left, right = text[max(place - CONTEXT, 0) : place], text[place : place + CONTEXT]
        # A second, shorter context shows whether the last token depends on where the context happens to start.
        alone, joined, nearer = tokenizer.encode([left, left + right, left[len(left) // 2 + 1 :]])
        if alone and joined[: len(alone)] == alone and nearer[-1:] == alone[-1:]:
            return place - start
    return None


def are_independent(before: str, after: str, tokenizer: Tokenizer | None) -> bool:
    """Says whether two neighbouring pieces get the same ids alone as together. None stands for a byte-level BPE."""
    if tokenizer is None:
        return before[-1].isspace() or after[0].isspace()
    left, right, joined = tokenizer.encode([before[-CONTEXT:], after[:CONTEXT], before[-CONTEXT:] + after[:CONTEXT]])
    return tokenizer.can_be_cut and left + right == joined


def split_long_words(text: str) -> list[str]:
    """Cuts a text inside any word of thousands of characters, such as DNA, so that a BPE can be trained on it."""
    places = range(LONGEST_WORD, len(text), LONGEST_WORD)
    cuts = [place for place in places if _ONE_WORD.fullmatch(text, place - LONGEST_WORD, place + 1)]
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True)]
