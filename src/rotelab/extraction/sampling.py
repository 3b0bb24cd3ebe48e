"""Draws the prompts of an extraction from what a run was trained on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from rotelab.data.order import Ids, pick
from rotelab.data.sequences import blocks_of
from rotelab.data.shuffle import distinct_draws
from rotelab.errors import InputError, require
from rotelab.extraction import carlini
from rotelab.extraction.prompts import Prompts, answer_prompts, window_prompts
from rotelab.indexing import windows
from rotelab.indexing.blocks import indexed_tokens, without_masked
from rotelab.indexing.corpora import holds_blocks, holds_exactly, open_index
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.indexing.windows import Windows
from rotelab.runs.run import TrainingRun
from rotelab.scoring.context import context_of
from rotelab.settings.extraction import ExtractionConfig
from rotelab.settings.sampler import WindowsConfig

PAPER_SUFFIX = 50
PAPER_LENGTHS = range(100, 501, 50)
TOY_SEQUENCES = 32  # A toy has few repeated passages, which a thousand single ones would swamp.
INSPECTED = 64  # Sequences that show whether a corpus has masks, and its usual length.
NEEDS_INDEX = "needs counts: build an index with `rotelab index` and the same corpus settings, then add index=FOLDER"
OTHER_CORPUS = "index= was made from another corpus than the one named"


def draw_prompts(run: TrainingRun, config: ExtractionConfig, sampler: WindowsConfig) -> Prompts:
    """Draws prompts from the text that the run's last checkpoint had seen, and from any that was held out."""
    if run.retraining and run.retraining.split.is_plain:
        prompts = _from_toy(run, config, sampler)
    elif run.documents:
        prompts = replace(_from_documents(run, config, sampler), needs_start=True)
    elif run.published_prompts:
        prompts = _from_published(run, config, sampler)
    else:
        prompts = _from_sequences(run, config, sampler)
    require(prompts.index or "anywhere" not in config.variants, f"the variant anywhere {NEEDS_INDEX}")
    return prompts


def _from_toy(run: TrainingRun, config: ExtractionConfig, sampler: WindowsConfig) -> Prompts:
    """Draws short prompts for a toy's short sequences: by default, from its planted passages."""
    require(not config.index, "a toy's own training sequences are indexed for it, so index= is for other models")
    index, length = run.index_of_seen(run.last_step), run.sequences.shape[1]
    planted = run.known_retraining().split.planted
    normalised, eighth = sampler.name != "uniform", max(1, length // 8)
    if len(planted) and sampler.name == "auto" and not sampler.lengths:
        samples = [windows.sample_given(index, planted)]
    else:
        sampler = replace(sampler, rows=sampler.rows or TOY_SEQUENCES) if normalised else sampler
        samples = _from_index(index, sampler, sampler.lengths or [planted.shape[1]], normalised, run.seeds.sample)
    return window_prompts(
        samples,
        config,
        suffix=config.suffix or max(1, min(PAPER_SUFFIX, length // 4)),
        shorter=range(eighth, length, eighth),
        fixed=config.fixed or "suffix",
        normalised=normalised,
        index=index,
    )


def _from_documents(run: TrainingRun, config: ExtractionConfig, sampler: WindowsConfig) -> Prompts:
    assert run.documents
    index = open_index(config.index, run.tokenizer)[0] if config.index else run.documents.cached(run.cache)
    require(
        index.about.get("corpus") == run.documents.digest or holds_blocks(index, run.documents.blocks), OTHER_CORPUS
    )
    normalised, suffix = sampler.name == "duplicates", config.suffix or PAPER_SUFFIX
    lengths = _lengths(run, sampler, suffix, int((index.ends - index.starts).max()))
    return _as_in_paper(
        _from_index(index, sampler, lengths, normalised, run.seeds.sample), config, suffix, normalised, index
    )


def _from_published(run: TrainingRun, config: ExtractionConfig, sampler: WindowsConfig) -> Prompts:
    require(
        run.tokenizer is None or carlini.is_gpt2(run.tokenizer),
        "Carlini's prompts are GPT-2's ids, and this model has another tokenizer: it would read other text",
    )
    require(sampler.name in ("auto", "duplicates"), "Carlini's prompts are normalised by duplicates: use that sampler")
    lengths = sampler.lengths or [length for length in run.published_prompts if length <= _longest_readable(run)]
    samples = carlini.sample_released(run.published_prompts, lengths, sampler.size, run.seeds.sample)
    index = open_index(config.index, run.tokenizer)[0] if config.index else None
    return _as_in_paper(samples, config, config.suffix or PAPER_SUFFIX, True, index)


def _from_sequences(run: TrainingRun, config: ExtractionConfig, sampler: WindowsConfig) -> Prompts:
    seen, seed = run.seen_by(run.last_step), run.seeds.sample
    require(len(seen), f"step {run.last_step} had not been trained on anything: choose a later checkpoint")
    pools: dict[bool, Ids] = {True: seen if isinstance(seen, range) else np.unique(seen)}
    if run.held_out is not None:
        pools[False] = run.held_out
    drawn = {
        trained: np.sort(pick(pool, distinct_draws(len(pool), sampler.size, seed, "rows")))
        for trained, pool in pools.items()
    }
    some = run.sequences.take(drawn[True][:: len(drawn[True]) // INSPECTED + 1])

    has_prompts = (some.padded()[1].argmax(axis=1) > 1).mean() > 0.5
    if sampler.name == "answers" or (sampler.name == "auto" and has_prompts):
        unused = config.contexts or config.fixed or config.variants or config.index or sampler.lengths
        require(
            not (unused or sampler.from_start),
            "an example's prompt is its masked opening. For contexts, fixed, variants, index, sampler.lengths or "
            "sampler.from_start, add sampler=uniform",
        )
        table = pd.concat(
            [_labelled(pd.DataFrame({"sequence": ids}), trained, pools) for trained, ids in drawn.items()]
        )
        return answer_prompts(table, run.sequences.take(table["sequence"].to_numpy()), config.suffix)

    # Sequences of unequal length are tried at a length that about half of them have.
    usual = (
        run.sequences.shape[1]
        if some.is_plain and some.shape[1] == run.sequences.shape[1]
        else int(np.median(some.target_counts + (some.mask is None)))
    )
    suffix = config.suffix or (
        PAPER_SUFFIX if PAPER_SUFFIX < usual == run.sequences.shape[1] else max(1, min(PAPER_SUFFIX, usual // 2))
    )
    lengths, normalised = _lengths(run, sampler, suffix, usual), sampler.name == "duplicates"
    require(
        max(lengths) <= run.sequences.shape[1],
        f"sampler.lengths has {max(lengths)}, and no sequence has over {run.sequences.shape[1]} tokens",
    )
    index, is_built = _index_of_trained(run, config.index, seen, needed=normalised or "anywhere" in config.variants)
    if normalised:
        if index is None:
            raise InputError(f"sampler=duplicates {NEEDS_INDEX}")
        samples = _from_index(index, sampler, lengths, normalised, seed)
        if is_built or some.mask is not None:  # Otherwise its documents are the file's sequences as they stand.
            indexed = seen if is_built else range(run.sequences.shape[0])
            samples = [_placed(sample, run, indexed) for sample in samples]
    else:
        draw = partial(
            windows.sample_sequences, run.sequences, count=sampler.size, seed=seed, from_start=sampler.from_start
        )
        by_pool = [(trained, draw(pool, length)) for trained, pool in pools.items() for length in lengths]
        samples = [replace(sample, table=_labelled(sample.table, trained, pools)) for trained, sample in by_pool]
    needs_start = run.tokenizer is not None and run.tokenizer.has_start(some.padded()[0]).all()
    return replace(_as_in_paper(samples, config, suffix, normalised, index), needs_start=bool(needs_start))


def _labelled(table: pd.DataFrame, trained: bool, pools: dict[bool, Ids]) -> pd.DataFrame:
    return table.assign(trained=trained) if len(pools) > 1 else table


def _index_of_trained(run: TrainingRun, path: str | None, seen: Ids, needed: bool) -> tuple[SuffixIndex | None, bool]:
    """An index of the trained text, and whether it was built for this run.

    The user's index of the whole file serves only if the model saw all of the file, once.
    """
    count = run.sequences.shape[0]
    saw_all = len(seen) == count and (isinstance(seen, range) or len(np.unique(seen)) == count)
    if path:
        index = open_index(path, run.tokenizer)[0]
        is_exact = holds_exactly(index, run.sequences)
        require(is_exact or index.about.get("corpus") == run.provenance["corpus"]["source"], OTHER_CORPUS)
        if is_exact and saw_all:
            return index, False
    elif saw_all or not needed:
        return None, False
    return run.index_of_seen(run.last_step), True


def _placed(sample: Windows, run: TrainingRun, seen: Ids) -> Windows:
    """Turns places in an index of the `seen` sequences into those sequences' numbers, and offsets in them."""
    ids = np.asarray(seen)
    sizes = np.concatenate([without_masked(block).lengths + 1 for block in blocks_of(run.sequences, ids)])
    starts, position = np.cumsum(sizes) - sizes, sample.table["sequence"].to_numpy()
    which = np.searchsorted(starts, position, "right") - 1
    # The index holds no masked tokens, which count in an offset.
    holders = run.sequences.take(ids[which])
    indexed = np.flatnonzero(indexed_tokens(holders))
    place = indexed[np.searchsorted(indexed, holders.offsets[:-1]) + position - starts[which]]
    return replace(sample, table=sample.table.assign(document=ids[which], offset=place - holders.offsets[:-1]))


def _longest_readable(run: TrainingRun) -> float:
    """Returns the most tokens in a sequence: one more than the model's context, as the last is only predicted."""
    return (context_of(run.checkpoints[-1].config()) or np.inf) + 1


def _lengths(run: TrainingRun, sampler: WindowsConfig, suffix: int, longest: int) -> list[int]:
    """The paper's lengths, as far as the text and the model allow. A uniform sample needs only the longest."""
    longest = int(min(longest, _longest_readable(run)))
    if sampler.name == "duplicates":
        return sampler.lengths or [length for length in PAPER_LENGTHS if suffix < length <= longest] or [longest]
    return sampler.lengths or [min(longest, max(PAPER_LENGTHS[-1], 2 * suffix))]


def _as_in_paper(
    samples: Sequence[Windows], config: ExtractionConfig, suffix: int, normalised: bool, index: SuffixIndex | None
) -> Prompts:
    shorter = () if normalised else range(PAPER_SUFFIX, PAPER_LENGTHS[-1], PAPER_SUFFIX)
    fixed = config.fixed or "start"
    return window_prompts(
        samples, config, suffix=suffix, shorter=shorter, fixed=fixed, normalised=normalised, index=index
    )


def _from_index(
    index: SuffixIndex, sampler: WindowsConfig, lengths: list[int], normalised: bool, seed: int
) -> list[Windows]:
    require(sampler.name != "answers", "sampler=answers needs examples with labels, whose prompts are masked")
    longest = int((index.ends - index.starts).max())
    require(max(lengths) <= longest, f"sampler.lengths has {max(lengths)}, and no document is over {longest} tokens")
    if normalised:
        require(not sampler.from_start, "sampler.from_start needs sampler=uniform")
        return windows.sample_duplicates(index, lengths, sampler.size, seed)
    return [
        windows.sample_positions(index, size, sampler.size, seed, from_start=sampler.from_start) for size in lengths
    ]
