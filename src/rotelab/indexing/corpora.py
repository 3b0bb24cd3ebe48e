"""A corpus's suffix index: built, found in the cache, or opened from a folder and checked."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotelab.data.documents import count_tokens
from rotelab.data.order import Ids
from rotelab.data.sequences import SequenceSource
from rotelab.data.tokenized import TokenizedCorpus
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import require
from rotelab.indexing.blocks import sequence_blocks, text_blocks
from rotelab.indexing.suffix_index import BYTES_PER_TOKEN, SHARD_TOKENS, Blocks, SuffixIndex
from rotelab.storage.cache import Cache, digest
from rotelab.storage.limits import require_disk

CACHE_VERSION = 1  # Indexes of both formats give the same answers, so they share a key.
COMPARED_WHOLE = 1 << 28  # Tokens. Of a larger corpus, some sequences stand for all.
COMPARED_SEQUENCES = 256


@dataclass(frozen=True)
class Indexable:
    """A corpus that is ready to be indexed."""

    blocks: Blocks
    tokens: int
    digest: str
    tokenizer: Tokenizer | None

    def write(self, folder: Path, shard_tokens: int = SHARD_TOKENS) -> None:
        """Builds the index in `folder`, and saves the tokenizer beside it."""
        require_disk(folder, BYTES_PER_TOKEN * self.tokens, f"an index of {self.tokens:,} tokens")
        SuffixIndex.from_blocks(self.blocks, folder, shard_tokens, {"corpus": self.digest})
        if self.tokenizer:
            self.tokenizer.save(folder)

    def cached(self, cache: Cache) -> SuffixIndex:
        """Finds the index in the cache, or builds it there."""
        return SuffixIndex.load(cache.folder("indexes", [CACHE_VERSION, self.digest], self.write))


def indexable_text(text: TokenizedCorpus) -> Indexable:
    """Prepares a tokenised text corpus, document by document."""
    return Indexable(text_blocks(text), len(text.tokens), text.folder.name, text.tokenizer)


def indexable_file(source: SequenceSource, tokenizer: Tokenizer | None) -> Indexable:
    """Prepares all of a source's sequences."""
    return Indexable(sequence_blocks(source), count_tokens(source), source.digest, tokenizer)


def indexable_sequences(source: SequenceSource, ids: Ids, separator: int | None) -> Indexable:
    """Prepares these sequences, each as often as it is listed. `separator` ends a document within one."""
    tokens = count_tokens(source) * len(ids) // source.shape[0]
    listed = [ids.start, ids.stop, "range"] if isinstance(ids, range) else ids.tolist()
    content = digest([source.digest, listed, separator])
    # A range is listed only once there is known to be room for its index.
    return Indexable(lambda: sequence_blocks(source, np.asarray(ids), separator)(), tokens, content, None)


def open_index(path: str | Path, wanted: Tokenizer | None) -> tuple[SuffixIndex, Tokenizer | None]:
    """Opens an index, or the results that hold one, with its tokenizer. One with other ids than `wanted` is refused."""
    folder = Path(path).expanduser()
    folder = folder / "index" if (folder / "index").is_dir() else folder
    index = SuffixIndex.load(folder)
    saved = Tokenizer.load(folder) if (folder / "tokenizer.json").exists() else None
    require(
        not (saved and wanted) or saved.agrees_with(wanted),
        f"the index in {path} was made with another tokenizer, so its ids mean other text: "
        "index the corpus again with corpus.tokenizer=",
    )
    return index, saved or wanted


def holds_exactly(index: SuffixIndex, source: SequenceSource) -> bool:
    """Whether the index is of these sequences and no others, wherever their file has since been moved."""
    if index.about.get("corpus") == source.digest:
        return True
    count = source.shape[0]
    if index.tokens <= COMPARED_WHOLE:
        return holds_blocks(index, sequence_blocks(source))
    if len(index.ends) != count:
        return False
    chosen = np.linspace(0, count - 1, COMPARED_SEQUENCES).astype(np.int64)
    starts = np.where(chosen > 0, index.ends[chosen - 1] + 1, 0)
    return all(_matches(index, sequence_blocks(source, chosen[[at]]), start) for at, start in enumerate(starts))


def holds_blocks(index: SuffixIndex, blocks: Blocks) -> bool:
    """Whether the index's text is exactly these blocks."""
    return _matches(index, blocks, 0) == index.tokens + len(index.ends)


def _matches(index: SuffixIndex, blocks: Blocks, start: int) -> int:
    """Where in the index these blocks end, or 0 if it does not hold them from `start` on."""
    for block in blocks():
        if not np.array_equal(index.text[start : start + len(block)], block + 1):
            return 0
        start += len(block)
    return start
