"""Turns the `corpus` settings into texts, tokens and what an index is built from."""

import re
from pathlib import Path

from rotelab.data.sources import TokenFormat, open_sequences
from rotelab.data.texts import FIND_VALIDATION, Texts, file_texts, hub_texts, library_texts
from rotelab.data.tokenized import TokenizedCorpus, tokenize_corpus
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import require
from rotelab.indexing.corpora import Indexable, indexable_file, indexable_text
from rotelab.runs.tokenizers import pretrained_tokenizer
from rotelab.settings.corpus import (
    CorpusConfig,
    HubCorpusConfig,
    PretrainingCorpusConfig,
    TextCorpusConfig,
    TokenCorpusConfig,
)
from rotelab.settings.unused import refuse_unused
from rotelab.storage.cache import Cache

ORDER_KEYS = ("batch_size", "order", "held_out", "validation", "validation_split")
TOY_KEYS = ("planted", "copies")


def open_texts(corpus: TextCorpusConfig, cache: Cache) -> Texts:
    """Opens the files, data set or standard library that `corpus` names."""
    if isinstance(corpus, HubCorpusConfig):
        return hub_texts(corpus, cache)
    return library_texts(corpus, cache) if corpus.name == "stdlib" else file_texts(corpus, cache)


def text_at(path: str, column: str, split: str | None) -> TextCorpusConfig:
    """Names validation text: files if there are any by that name, and otherwise a data set on the Hub.

    With no `split`, the data set's only split is read, or else the one for validation.
    """
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", path) or Path(path).parent.is_dir():
        return TextCorpusConfig("files", path, column=column)
    return HubCorpusConfig("hf", path, column=column, split=split or FIND_VALIDATION)


def indexable_corpus(corpus: CorpusConfig, cache: Cache) -> Indexable:
    """Opens a corpus for `index` and `count`, which know no model and no order."""
    require(not isinstance(corpus, PretrainingCorpusConfig), "an index takes no order: use corpus=tokens corpus.path=")
    refuse_unused(
        "corpus", corpus, (*TOY_KEYS, *ORDER_KEYS, "paper_sample", "never_trained"), "an index is of the whole corpus"
    )
    if isinstance(corpus, TextCorpusConfig):
        refuse_unused("corpus", corpus, ["length"], "text is indexed document by document")
        return indexable_text(tokenized_text(corpus, cache))
    require(corpus.path, "the Pile is too large to index from the Hub: give local shards with corpus.path=")
    return indexable_file(
        open_sequences(corpus.path, cache, token_format(corpus)).source, declared_tokenizer(corpus, cache)
    )


def declared_tokenizer(corpus: CorpusConfig, cache: Cache) -> Tokenizer | None:
    """The tokenizer that `corpus.tokenizer` names, if any."""
    return pretrained_tokenizer(corpus.tokenizer, cache) if corpus.tokenizer else None


def tokenized_text(corpus: TextCorpusConfig, cache: Cache, tokenizer: Tokenizer | None = None) -> TokenizedCorpus:
    """Tokenises a text corpus with `tokenizer`, or else the one that it names, or else a BPE trained on it."""
    texts = open_texts(corpus, cache)
    return tokenize_corpus(texts, tokenizer or declared_tokenizer(corpus, cache) or corpus.vocabulary, cache)


def token_format(corpus: CorpusConfig) -> TokenFormat:
    """Returns what the settings say of a file of ids."""
    if isinstance(corpus, TokenCorpusConfig):
        return TokenFormat(corpus.dtype, corpus.length, corpus.padding, corpus.keep_end)
    return TokenFormat()
