"""A text corpus as one memory-mapped stream of tokens, made once and cached by content."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotelab.data.sequences import ArraySource
from rotelab.data.texts import Document, Texts
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import require
from rotelab.progress import progress
from rotelab.storage.cache import Cache, read_json, write_json
from rotelab.storage.limits import require_disk

VERSION = 1
PIECE = 1 << 17  # Characters tokenised as one string.
BATCH = 1 << 21  # Characters held at once.
BPE_SAMPLE = 1 << 25  # Characters that a BPE is trained on.
# Byte-level tokenizers never merge across a line break that stands between two visible characters.
_SEAM = re.compile(r"(?<=\S\n)(?=\S)")
_ROUGH_SEAM = re.compile(r"(?<=\S)(?=\s)")


@dataclass(frozen=True)
class TokenizedCorpus:
    folder: Path
    tokens: np.ndarray
    ends: np.ndarray  # Where each document stops, its end token included.

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.load(self.folder)

    def rows(self, length: int) -> ArraySource:
        """Documents run on from row to row, and the remainder is dropped."""
        count = len(self.tokens) // length
        return ArraySource(self.tokens[: count * length].reshape(count, length), f"{self.folder.name}/{length}")


def tokenize_corpus(
    texts: Texts, tokenizer: Tokenizer | int, cache: Cache, *, separated: bool = True
) -> TokenizedCorpus:
    """`tokenizer` may be the size of a BPE to train. If `separated`, the end token follows each document."""

    def fill(folder: Path) -> None:
        require_disk(folder, (texts.size or 0) / 3, "tokenising the corpus")  # Two bytes for six characters.
        ready = _train(texts, tokenizer) if isinstance(tokenizer, int) else tokenizer
        ready.save(folder)
        _write_tokens(texts, ready, folder, [ready.end_id] if separated and ready.end_id is not None else [])

    encoding = tokenizer if isinstance(tokenizer, int) else [tokenizer.digest, tokenizer.end_id]
    folder = cache.folder("corpora", [VERSION, texts.digest, encoding, separated], fill)
    tokens = np.memmap(folder / "tokens.bin", read_json(folder / "store.json")["dtype"], mode="r")
    return TokenizedCorpus(folder, tokens, np.load(folder / "ends.npy", mmap_mode="r"))


def _train(texts: Texts, vocabulary: int) -> Tokenizer:
    with progress("Training the tokenizer", texts.size and min(texts.size, BPE_SAMPLE)) as advance:

        def sample() -> Iterator[str]:
            left = BPE_SAMPLE
            for document in texts.documents():
                for piece in _pieces(document):
                    yield piece
                    advance(len(piece))
                    if (left := left - len(piece)) <= 0:
                        return

        return Tokenizer.train(sample(), vocabulary)


def _pieces(document: Document) -> Iterator[str]:
    held: list[str] = []
    size = 0
    for part in document:
        held.append(part)
        if (size := size + len(part)) < 2 * PIECE:
            continue
        text, start = "".join(held), 0
        while len(text) - start >= 2 * PIECE:
            window = (text, start + PIECE, start + 2 * PIECE)
            seam = _SEAM.search(*window) or _ROUGH_SEAM.search(*window)
            stop = seam.start() if seam else start + PIECE
            yield text[start:stop]
            start = stop
        held, size = [text[start:]], len(text) - start
    if size:
        yield "".join(held)


def _batches(texts: Texts) -> Iterator[list[str | None]]:
    """Pieces of text, with None after each document that has any."""
    batch: list[str | None] = []
    size = 0
    for document in texts.documents():
        piece = None
        for piece in _pieces(document):
            batch.append(piece)
            if (size := size + len(piece)) > BATCH:
                yield batch
                batch, size = [], 0
        if piece is not None:
            batch.append(None)
    yield batch


def _write_tokens(texts: Texts, tokenizer: Tokenizer, folder: Path, separator: list[int]) -> None:
    code = "H" if tokenizer.size <= 1 << 16 else "I"
    ends, written = array("q"), 0
    with (folder / "tokens.bin").open("wb") as file, progress("Tokenising", texts.size) as advance:
        for batch in _batches(texts):
            pieces = [piece for piece in batch if piece is not None]
            encoded, tokens = iter(tokenizer.encode(pieces)), array(code)
            for piece in batch:
                tokens.fromlist(separator if piece is None else next(encoded))
                if piece is None:
                    ends.append(written + len(tokens))
            tokens.tofile(file)
            written += len(tokens)
            advance(sum(map(len, pieces)))
    require(written, "the corpus holds no text")
    np.save(folder / "ends.npy", ends)
    write_json(folder / "store.json", {"dtype": np.dtype(code).str})
