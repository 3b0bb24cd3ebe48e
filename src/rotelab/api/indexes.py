"""Builds and searches a corpus's suffix index."""

from pathlib import Path

from rotelab.api.corpora import declared_tokenizer, indexable_corpus
from rotelab.indexing.corpora import open_index
from rotelab.indexing.passages import most_repeated
from rotelab.indexing.search import search_index
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.report.indexes import describe_index, describe_repeats, describe_search
from rotelab.report.result import Result
from rotelab.settings.corpus import CorpusConfig
from rotelab.settings.unused import refuse_unused
from rotelab.storage.cache import Cache

FOLDER = "index"


def build_index(
    corpus: CorpusConfig, cache: Cache, scratch: Path, out: Path, shard_tokens: int, length: int, most: int
) -> Result:
    """Builds an index under `scratch`, to be moved into `out`, and lists its `most` repeated passages."""
    indexable = indexable_corpus(corpus, cache)
    indexable.write(scratch / FOLDER, shard_tokens)
    index = SuffixIndex.load(scratch / FOLDER)
    result = describe_index(index, out / FOLDER) + Result(files={FOLDER: (scratch / FOLDER).rename})
    return (
        result + describe_repeats(most_repeated(index, length, most), length, indexable.tokenizer) if most else result
    )


def count_in(path: str | None, corpus: CorpusConfig, cache: Cache, query: str | list[int]) -> Result:
    """Counts a text or some ids in the index at `path`, or else in the corpus's."""
    if path:
        refuse_unused("corpus", corpus, vars(corpus).keys() - {"name", "tokenizer"}, "index= is what is searched")
        index, tokenizer = open_index(path, declared_tokenizer(corpus, cache))
    else:
        indexable = indexable_corpus(corpus, cache)
        index, tokenizer = indexable.cached(cache), indexable.tokenizer
    return describe_search(search_index(index, tokenizer, query))
