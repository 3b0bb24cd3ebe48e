"""Windows of one model's ids as a control model with another tokenizer must be given them."""

import re
from bisect import bisect_left, bisect_right

import numpy as np

from rotelab.data.tokenizer import Tokenizer

ANCHOR = "a"  # Stands for the text before a window.
LONGEST_WORD = 32  # Characters. A longer run, as in DNA, is no word, and a cut disturbs only a token of it.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han put no space between words.
# Half of a character's bytes decode as U+FFFD.
_WORD = re.compile(rf" ?(?:[^\W{_UNSPACED}]|\ufffd)+|[{_UNSPACED}]| ?[^\w\s]+|\s+")


def retokenise(
    tokens: np.ndarray,
    contexts: list[int],
    suffix: int,
    ours: Tokenizer,
    theirs: Tokenizer,
    at_start: np.ndarray | bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the same text in another model's ids, and the spans that stand for each suffix.

    A window may cut a word at either end, and the stump gets tokens that the whole word would not. So a
    window's last word is left out, and so is a stump at its start.

    Args:
        tokens: [windows, length] in `ours`, as the corpus has them.
        contexts: The prompts' lengths, in those tokens.
        suffix: The suffix's length, in those tokens.
        ours: The corpus's tokenizer. Its start ids are not text.
        theirs: The control's tokenizer. Its start ids begin every sequence.
        at_start: For each window, whether it opens a document.

    Returns:
        The ids, padded on the right, and [windows, contexts, (start, stop)]. A span holds the tokens that
        begin within the suffix's text. It is never empty, which would pass unseen, and never lacks a prompt.
    """
    has_start = ours.has_start(tokens) & bool(ours.start_ids)
    anchor = ours.encode([ANCHOR])[0]
    sequences, spans = [], np.empty((len(tokens), len(contexts), 2), np.int64)
    for at, (window, opens) in enumerate(zip(tokens.tolist(), has_start | at_start, strict=True)):
        skipped, lead = len(ours.start_ids) if has_start[at] else 0, [] if opens else anchor
        # After the anchor, a tokenizer keeps the space before a word that it would strip from a text's start.
        before = len(ours.decode(lead))
        text = ours.decode(lead + window[skipped:])[before:]
        edges = [
            [len(ours.decode(lead + window[skipped:end])) - before for end in (context, context + suffix)]
            for context in contexts
        ]
        ids, spans[at] = _encode_window(text, np.array(edges), opens, theirs)
        sequences.append(ids)
    padded = np.zeros((len(tokens), max(2, *map(len, sequences))), np.int64)
    for at, ids in enumerate(sequences):
        padded[at, : len(ids)] = ids
    return padded, spans


def _encode_window(text: str, edges: np.ndarray, opens: bool, theirs: Tokenizer) -> tuple[list[int], np.ndarray]:
    """The ids of a window's text, and the spans of tokens between `edges`, which count its characters."""
    lead = "" if opens else ANCHOR  # It takes any mark that the tokenizer puts at the start of a text.
    text, edges = lead + text, edges + len(lead)
    encoded = theirs.backend.encode(text, add_special_tokens=False)
    starts, stops = [start for start, _ in encoded.offsets], [stop for _, stop in encoded.offsets]
    words = [word.span() for word in _WORD.finditer(text)] or [(0, 0)]

    first, last = bisect_left(starts, len(lead)), len(starts) - 1
    if not opens and words[0][1] <= min(LONGEST_WORD, edges.min() - 1):
        first = bisect_left(starts, words[0][1])
    first = max(0, min(first, bisect_left(starts, edges.min()) - 1))
    if len(text) - words[-1][0] <= LONGEST_WORD:
        last = min(last, bisect_right(stops, words[-1][0]))

    ids = encoded.ids[first:]
    opening = theirs.missing_start(ids)
    ids = opening + ids
    spans = np.minimum(np.searchsorted(starts, edges), [len(starts) - 1, last]) - first + len(opening)
    spans[:, 0] = np.maximum(spans[:, 0], 1)
    spans[:, 1] = np.maximum(spans[:, 1], spans[:, 0] + 1)
    return ids, spans
