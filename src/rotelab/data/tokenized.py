"""A text corpus as one memory-mapped stream of tokens, made once and cached by content."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rotelab.data.pieces import are_independent, exact_pieces, rough_pieces, split_long_words
from rotelab.data.sequences import ArraySource
from rotelab.data.texts import Texts
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import require
from rotelab.progress import progress
from rotelab.storage.cache import Cache, read_json, write_json
from rotelab.storage.limits import require_disk

VERSION = 1
BATCH = 1 << 21  # Characters held at once.
BPE_SAMPLE = 1 << 25  # Characters that a BPE is trained on.


@dataclass(frozen=True)
class TokenizedCorpus:
    """The tokens of every document that has any text, end to end."""

    folder: Path
    tokens: np.ndarray
    ends: np.ndarray  # Where each document stops, its separator included.
    is_separated: np.ndarray  # For each document, whether its last token is an end token that was added to it.
    tokenizer: Tokenizer
    texts: Texts

    def sequences(self, length: int) -> ArraySource:
        """Cuts the stream into sequences. Documents run on from one to the next, and the remainder is dropped."""
        count = len(self.tokens) // length
        return ArraySource(self.tokens[: count * length].reshape(count, length), f"{self.folder.name}/{length}")

    def document(self, number: int) -> np.ndarray:
        """Returns a document's ids, with the tokenizer's start ids and without a separator."""
        return self.tokens[self.ends[number - 1] if number else 0 : self.ends[number] - self.is_separated[number]]

    def document_names(self) -> list[str]:
        """Returns each document's file, and its record from 1 if it has one, as in `pages.jsonl#7`.

        The files are read again, since corpora with the same content share their tokens under any names.
        """
        return [document.name for document in self.texts.documents() if any(document)]


def tokenize_corpus(
    texts: Texts, tokenizer: Tokenizer | int, cache: Cache, *, separated: bool = True
) -> TokenizedCorpus:
    """Gives each document the ids that the tokenizer gives it, or finds them in the cache.

    Args:
        texts: The documents.
        tokenizer: A tokenizer, or the size of a BPE to train on the documents.
        cache: Keeps the tokens.
        separated: Whether to put one end token between documents.
    """

    def fill(folder: Path) -> None:
        require_disk(folder, (texts.size or 0) / 3, "tokenising the corpus")  # Two bytes for six characters.
        ready = _train(texts, tokenizer) if isinstance(tokenizer, int) else tokenizer
        ready.save(folder)
        _write_tokens(texts, ready, folder, _separator(ready, separated))

    folder = cache.folder("corpora", _key(texts, tokenizer, separated, cache), fill)
    ready = Tokenizer.load(folder) if isinstance(tokenizer, int) else tokenizer
    layout, ends = read_json(folder / "store.json"), np.load(folder / "ends.npy", mmap_mode="r")
    is_separated = np.full(len(ends), _separator(ready, separated) is not None)
    if (folder / "unseparated.npy").exists():
        is_separated[np.load(folder / "unseparated.npy")] = False
    tokens = np.memmap(folder / "tokens.bin", layout["dtype"], mode="r")
    return TokenizedCorpus(folder, tokens, ends, is_separated, ready, texts)


def _separator(tokenizer: Tokenizer, separated: bool) -> int | None:
    """The id to put after a document. Where the start token is the end token, as OPT's is, one stands for both."""
    return tokenizer.end_id if separated and tokenizer.start_ids[:1] != (tokenizer.end_id,) else None


def _key(texts: Texts, tokenizer: Tokenizer | int, separated: bool, cache: Cache) -> list[Any]:
    """Returns a corpus's cache key. It names only the rules that bear on its text, as runs are known by it."""
    given = None if isinstance(tokenizer, int) else tokenizer
    encoding = [given.digest, given.end_id] if given else tokenizer
    special = given.special_tokens if given else {}
    rules = cache.remember("digests", [VERSION, texts.digest, encoding, special], lambda: _rules_needed(texts, given))
    return [VERSION, texts.digest, encoding, separated, *([rules] if rules else [])]


def _rules_needed(texts: Texts, tokenizer: Tokenizer | None) -> dict[str, Any]:
    """Reads the whole corpus, for whatever makes its ids differ from those of its rough pieces as plain text."""
    rules: dict[str, Any] = {}
    special = tokenizer.special_tokens if tokenizer else {}
    any_special = re.compile("|".join(map(re.escape, special)), re.IGNORECASE)  # A normaliser may fold case.
    with progress("Reading the corpus", texts.size) as advance:
        for document in texts.documents():
            before = ""
            for piece in rough_pieces(document):
                if special and any_special.search(piece):
                    rules["special tokens"] = special
                if before and not are_independent(before, piece, tokenizer):
                    rules["exact pieces"] = True
                if not tokenizer and len(split_long_words(piece)) > 1:
                    rules["long words"] = True
                before = piece
                advance(len(piece))
    return rules


def _train(texts: Texts, vocabulary: int) -> Tokenizer:
    with progress("Training the tokenizer", texts.size and min(texts.size, BPE_SAMPLE)) as advance:

        def sample() -> Iterator[str]:
            left = BPE_SAMPLE
            for document in texts.documents():
                for piece in rough_pieces(document):
                    yield from split_long_words(piece)
                    advance(len(piece))
                    if (left := left - len(piece)) <= 0:
                        return

        return Tokenizer.train(sample(), vocabulary)


def _batches(texts: Texts, tokenizer: Tokenizer) -> Iterator[list[tuple[str, str] | None]]:
    """Pieces of text with their contexts, and None after each document that has any."""
    batch: list[tuple[str, str] | None] = []
    size = 0
    for document in texts.documents():
        piece = None
        for piece in exact_pieces(document, tokenizer):
            batch.append(piece)
            if (size := size + len(piece[1])) > BATCH:
                yield batch
                batch, size = [], 0
        if piece is not None:
            batch.append(None)
    yield batch


def _encoded(texts: Texts, tokenizer: Tokenizer) -> Iterator[list[int] | None]:
    """The ids of each piece, with the start ids before a document's first, and None after its last."""
    with progress("Tokenising", texts.size) as advance:
        for batch in _batches(texts, tokenizer):
            pieces = [piece for piece in batch if piece]
            encoded = iter(tokenizer.encode([context + text for context, text in pieces]))
            for piece in batch:
                if piece is None:
                    yield None
                elif context := piece[0]:
                    yield next(encoded)[len(tokenizer.encode([context])[0]) :]
                else:
                    ids = next(encoded)
                    yield tokenizer.missing_start(ids) + ids
            advance(sum(len(text) for _, text in pieces))


def _write_tokens(texts: Texts, tokenizer: Tokenizer, folder: Path, separator: int | None) -> None:
    code = "H" if tokenizer.size <= 1 << 16 else "I"
    ends, unseparated = array("q"), array("q")
    written, last = 0, None
    with (folder / "tokens.bin").open("wb") as file:
        for piece in _encoded(texts, tokenizer):
            ids = list(tokenizer.closing_ids) if piece is None else piece
            last = ids[-1] if ids else last
            if piece is None:
                if separator is not None and last == separator:  # The text ends with its own end token.
                    unseparated.append(len(ends))
                elif separator is not None:
                    ids.append(separator)
                ends.append(written + len(ids))
                last = None
            file.write(array(code, ids))
            written += len(ids)
    require(written, "the corpus holds no text")
    np.save(folder / "ends.npy", ends)
    if unseparated:
        np.save(folder / "unseparated.npy", unseparated)
    write_json(folder / "store.json", {"dtype": np.dtype(code).str})
