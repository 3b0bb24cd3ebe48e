"""From the `corpus` settings to rows of tokens."""

from pathlib import Path

from rotelab.data.arrays import open_token_file
from rotelab.data.pile import pile_repo
from rotelab.data.sequences import SequenceSource
from rotelab.data.texts import open_texts
from rotelab.data.tokenized import TokenizedCorpus, tokenize_corpus
from rotelab.data.tokenizer import Tokenizer
from rotelab.runs.tokenizers import pretrained_tokenizer
from rotelab.settings.corpus import OrderedCorpusConfig, TextCorpusConfig
from rotelab.storage.cache import Cache


def text_store(corpus: TextCorpusConfig, cache: Cache, tokenizer: Tokenizer | None = None) -> TokenizedCorpus:
    texts = open_texts(corpus, cache)
    if tokenizer is None and corpus.tokenizer:
        tokenizer = pretrained_tokenizer(corpus.tokenizer, cache)
    return tokenize_corpus(texts, tokenizer or corpus.vocabulary, cache)


def token_rows(path: str | None, cache: Cache) -> SequenceSource:
    return open_token_file(Path(str(path)), cache)


def open_rows(corpus: OrderedCorpusConfig, deduped: bool | None, cache: Cache) -> SequenceSource:
    if corpus.path:
        return token_rows(corpus.path, cache)
    from rotelab.data.remote import RemoteSource

    return RemoteSource(pile_repo(bool(deduped)), cache)
