"""From the settings of `extract` to the sequences that it tries."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rotelab.cli.corpora import open_rows
from rotelab.cli.indexes import declared_tokenizer, indexable, open_index
from rotelab.cli.pairing import pile_variant
from rotelab.cli.revisions import model_path
from rotelab.cli.toy import ToySubject
from rotelab.data.order import SequentialOrder, read_order
from rotelab.data.sequences import SequenceSource
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import InputError, require
from rotelab.extraction import carlini
from rotelab.indexing import windows
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.indexing.windows import Windows
from rotelab.settings import sampler as samplers
from rotelab.settings.commands import ExtractConfig
from rotelab.settings.corpus import OrderedCorpusConfig, PileCorpusConfig, TextCorpusConfig
from rotelab.settings.model import ToyConfig
from rotelab.storage.cache import Cache

PAPER_SUFFIX = 50
PAPER_LENGTHS = range(100, 501, 50)
NEEDS_INDEX = "needs counts: build an index with `rotelab index` and the same corpus settings, then add index=FOLDER"


@dataclass(frozen=True)
class Prompts:
    samples: list[Windows]
    contexts: list[list[int]]  # Of each sample.
    suffix: int
    normalised: bool  # By duplicates, so that its rates are not the corpus's.
    index: SuffixIndex | None
    tokenizer: Tokenizer | None


def window_sampler(config: ExtractConfig) -> samplers.WindowsConfig:
    if not isinstance(config.sampler, samplers.WindowsConfig):
        raise InputError(f"extract needs sampler=uniform or sampler=duplicates, not sampler={config.sampler.name}")
    # A toy has few repeated passages, which a thousand single ones would swamp.
    few = isinstance(config.model, ToyConfig) and config.sampler.name != "uniform"
    return replace(config.sampler, rows=32) if few and not config.sampler.rows else config.sampler


def toy_prompts(config: ExtractConfig, subject: ToySubject) -> Prompts:
    require(not config.index, "a toy's own training rows are indexed for it, so index= is for other models")
    index, length, planted = subject.index, subject.rows.shape[1], subject.design.planted
    suffix, normalised = config.suffix or max(1, min(PAPER_SUFFIX, length // 4)), config.sampler.name != "uniform"
    lengths = window_sampler(config).lengths
    if len(planted) and config.sampler.name == "auto" and not lengths:
        samples = [windows.sample_given(index, planted)]
    else:
        samples = _from_index(config, index, lengths or [planted.shape[1]], normalised)
    eighth = max(1, length // 8)
    return _checked(config, samples, list(range(eighth, length, eighth)), suffix, normalised, index, subject.tokenizer)


def released_prompts(
    config: ExtractConfig, cache: Cache, tokenizer: Tokenizer | None, context: int | None, last_step: int | None
) -> Prompts:
    """`tokenizer`, `context` and `last_step` are the model's, where it has them."""
    corpus, sampler, suffix = config.corpus, window_sampler(config), config.suffix or PAPER_SUFFIX
    require(not corpus.planted, "planting needs a toy model: name this model's own training data with corpus=")
    declared = declared_tokenizer(corpus, cache)
    require(
        not (declared and tokenizer) or declared.agrees_with(tokenizer),
        "corpus.tokenizer is not the model's own, so the model would read its ids as other text",
    )
    tokenizer = tokenizer or declared
    index = open_index(config.index, tokenizer)[0] if config.index else None
    normalised = sampler.name == "duplicates"

    def lengths(longest: int) -> list[int]:
        longest = min(longest, (context or longest) + 1)
        fitting = [length for length in PAPER_LENGTHS if suffix < length <= longest] or [longest]
        return sampler.lengths or (fitting if normalised else [min(longest, max(PAPER_LENGTHS[-1], 2 * suffix))])

    if isinstance(corpus, TextCorpusConfig):
        require(tokenizer, f"{model_path(config.model)} holds no tokenizer: name one with corpus.tokenizer=")
        text = indexable(corpus, cache, tokenizer)
        index = _same_corpus(index, text.digest) if index else text.cached(cache)
        samples = _from_index(config, index, lengths(int((index.ends - index.starts).max())), normalised)
    elif corpus.path and (files := carlini.released_files(Path(corpus.path).expanduser())):
        require(
            tokenizer is None or carlini.is_gpt2(tokenizer),
            "Carlini's prompts are GPT-2's ids, and this model has another tokenizer: it would read other text",
        )
        require(sampler.name != "uniform", "Carlini's prompts are normalised by duplicates: use sampler=duplicates")
        wanted = sampler.lengths or [length for length in files if length - 1 <= (context or length)]
        samples, normalised = carlini.sample_released(files, wanted, sampler.size, config.seeds.sample), True
    else:
        assert isinstance(corpus, OrderedCorpusConfig)
        require(index or not normalised, f"sampler=duplicates {NEEDS_INDEX}")
        deduped = pile_variant(model_path(config.model), corpus) if isinstance(corpus, PileCorpusConfig) else None
        rows = open_rows(corpus, deduped, cache)
        chosen, pool = lengths(rows.shape[1]), _trained_rows(corpus, rows, last_step)
        require(
            max(chosen) <= rows.shape[1], f"sampler.lengths has {max(chosen)}, and rows have {rows.shape[1]} tokens"
        )
        if index and normalised:
            samples = _from_index(config, _same_corpus(index, rows.digest), chosen, normalised)
        else:
            seed, start = config.seeds.sample, sampler.from_start
            samples = [windows.sample_rows(rows, pool, each, sampler.size, seed, from_start=start) for each in chosen]
    steps = [] if normalised else list(range(PAPER_SUFFIX, PAPER_LENGTHS[-1], PAPER_SUFFIX))
    return _checked(config, samples, steps, suffix, normalised, index, tokenizer)


def _trained_rows(corpus: OrderedCorpusConfig, rows: SequenceSource, last_step: int | None) -> np.ndarray | int:
    """Where the order is known, rows that the model has not seen are not part of its training set."""
    if path := getattr(corpus, "order", None):
        seen = read_order(Path(path).expanduser(), rows.shape[0]).first
        return np.sort(seen[seen["batch"] <= (last_step or np.inf)]["sequence"].to_numpy())
    if corpus.batch_size and last_step:
        return min(rows.shape[0], SequentialOrder(rows.shape[0], corpus.batch_size).batch_size * last_step)
    return rows.shape[0]


def _same_corpus(index: SuffixIndex, digest: str) -> SuffixIndex:
    require(index.about.get("corpus", digest) == digest, "index= was made from another corpus than the one named")
    return index


def _from_index(config: ExtractConfig, index: SuffixIndex, lengths: list[int], normalised: bool) -> list[Windows]:
    sampler, seed = window_sampler(config), config.seeds.sample
    longest = int((index.ends - index.starts).max())
    require(max(lengths) <= longest, f"sampler.lengths has {max(lengths)}, and no document is over {longest} tokens")
    if normalised:
        return windows.sample_duplicates(index, lengths, sampler.size, seed)
    return [
        windows.sample_positions(index, each, sampler.size, seed, from_start=sampler.from_start) for each in lengths
    ]


def _checked(
    config: ExtractConfig,
    samples: list[Windows],
    shorter: list[int],
    suffix: int,
    normalised: bool,
    index: SuffixIndex | None,
    tokenizer: Tokenizer | None,
) -> Prompts:
    """Unless `contexts` is set, a sequence is tried with its longest prompt and with the `shorter` ones."""
    require(index or "anywhere" not in config.variants, f"the variant anywhere {NEEDS_INDEX}")
    samples = [sample for sample in samples if len(sample.tokens)]
    require(samples, "the corpus has no sequence of the lengths asked for")
    contexts = []
    for sample in samples:
        longest = sample.length - suffix
        require(longest > 0, f"sequences of {sample.length} tokens leave no prompt before suffix={suffix}")
        contexts.append(sorted({each for each in config.contexts or [*shorter, longest] if each <= longest}))
        require(contexts[-1], f"no one of contexts fits sequences of {sample.length} tokens with suffix={suffix}")
    untried = set(config.contexts or ()).difference(*contexts)
    require(not untried, f"contexts={sorted(untried)} with suffix={suffix} need longer sampler.lengths")
    # One suffix makes contexts comparable in a toy's small sample. One start lets a large model share its passes.
    if (config.fixed or ("suffix" if isinstance(config.model, ToyConfig) else "start")) == "suffix":
        pairs = [(sample, each) for sample, tried in zip(samples, contexts, strict=True) for each in tried[::-1]]
        samples, contexts = [sample.last(each + suffix) for sample, each in pairs], [[each] for _, each in pairs]
    return Prompts(samples, contexts, suffix, normalised, index, tokenizer)
