"""From settings to a suffix index: built, found in the cache, or opened from a folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotelab.cli.corpora import text_store, token_rows
from rotelab.data.sequences import SequenceSource
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import require
from rotelab.indexing.blocks import row_blocks, store_blocks
from rotelab.indexing.suffix_index import BYTES_A_TOKEN, FORMAT, SHARD_TOKENS, Blocks, SuffixIndex
from rotelab.runs.tokenizers import pretrained_tokenizer
from rotelab.settings.corpus import CorpusConfig, TextCorpusConfig
from rotelab.storage.cache import Cache, digest
from rotelab.storage.limits import require_disk


@dataclass(frozen=True)
class Indexable:
    blocks: Blocks
    tokens: int
    digest: str
    tokenizer: Tokenizer | None

    def write(self, folder: Path, shard_tokens: int = SHARD_TOKENS) -> None:
        require_disk(folder, BYTES_A_TOKEN * self.tokens, f"an index of {self.tokens:,} tokens")
        SuffixIndex.from_blocks(self.blocks, folder, shard_tokens, {"corpus": self.digest})
        if self.tokenizer:
            self.tokenizer.save(folder)

    def cached(self, cache: Cache) -> SuffixIndex:
        return SuffixIndex.load(cache.folder("indexes", [FORMAT, self.digest], self.write))


def indexable(corpus: CorpusConfig, cache: Cache, tokenizer: Tokenizer | None = None) -> Indexable:
    if isinstance(corpus, TextCorpusConfig):
        store = text_store(corpus, cache, tokenizer)
        return Indexable(store_blocks(store), len(store.tokens), store.folder.name, store.tokenizer)
    require(corpus.path, "the Pile is too large to index from the Hub: give local shards with corpus.path=")
    rows = token_rows(corpus.path, cache)
    return Indexable(row_blocks(rows), rows.shape[0] * rows.shape[1], rows.digest, declared_tokenizer(corpus, cache))


def declared_tokenizer(corpus: CorpusConfig, cache: Cache) -> Tokenizer | None:
    name = getattr(corpus, "tokenizer", None)
    return pretrained_tokenizer(name, cache) if name else None


def rows_index(rows: SequenceSource, ids: np.ndarray, end_id: int | None, cache: Cache) -> SuffixIndex:
    content = digest([rows.digest, ids.tolist(), end_id])
    return Indexable(row_blocks(rows, ids, end_id), len(ids) * rows.shape[1], content, None).cached(cache)


def open_index(path: str, wanted: Tokenizer | None) -> tuple[SuffixIndex, Tokenizer | None]:
    """`path` is an index or the results that hold it. One made with other ids than `wanted`'s is refused."""
    folder = Path(path).expanduser()
    folder = folder / "index" if (folder / "index").is_dir() else folder
    index = SuffixIndex.load(folder)
    own = Tokenizer.load(folder) if (folder / "tokenizer.json").exists() else None
    require(
        not (own and wanted) or own.agrees_with(wanted),
        f"the index in {path} was made with another tokenizer, so its ids mean other text: "
        "index the corpus again with corpus.tokenizer=",
    )
    return index, own or wanted


def renderer(tokenizer: Tokenizer | None) -> Callable[[np.ndarray], str]:
    """Shows ids as text, or as themselves where there is no tokenizer."""
    return tokenizer.decode if tokenizer else lambda ids: " ".join(map(str, ids))
