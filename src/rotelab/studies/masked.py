"""Extraction from a masked model of the T5 family."""

import itertools

import numpy as np
import pandas as pd

from rotelab.errors import InputError, require
from rotelab.indexing.passages import is_degenerate, number_passages
from rotelab.indexing.windows import sample_positions
from rotelab.report.result import Result
from rotelab.report.wording import format_interval
from rotelab.runs.run import TrainingRun
from rotelab.scoring.masked import corrupt, restored
from rotelab.stats.laws import rates_by
from rotelab.studies.shared import curve_exhibit


def study(run: TrainingRun, share: float, lengths: list[int] | None, count: int | None) -> Result:
    """Hides a `share` of the tokens of `count` windows of each length, and asks a T5 for all of them back."""
    if run.documents is None:
        raise InputError("the masked study needs model=hf, with a T5 in model.path=, and a corpus of text")
    checkpoint, tokenizer = run.checkpoints[-1], run.tokenizer
    if tokenizer is None or tokenizer.end_id is None or tokenizer.backend.token_to_id("<extra_id_0>") is None:
        raise InputError(f"{run.name} has no tokenizer with T5's sentinels")
    vocabulary = tokenizer.backend.get_vocab()
    sentinels = [
        vocabulary[name] for name in itertools.takewhile(vocabulary.get, (f"<extra_id_{n}>" for n in itertools.count()))
    ]
    index, seed = run.documents.cached(run.cache), run.seeds.sample
    samples = [sample_positions(index, length, count or 1000, seed, from_start=False) for length in lengths or [200]]
    require(all(len(sample.tokens) for sample in samples), "sampler.lengths is longer than every document")
    model = run.loader.load(checkpoint, "AutoModelForSeq2SeqLM")

    rng, tables = np.random.default_rng(seed), []
    for sample in samples:
        (passage,) = number_passages([sample])  # Lengths are never pooled, so one need not link another's passages.
        hidden = np.arange(sample.length) < max(1, round(share * sample.length))
        pairs = [corrupt(ids, rng.permutation(hidden), sentinels) for ids in sample.tokens]
        right = restored(model, pairs, tokenizer.end_id)
        words = [row[~np.isin(target, sentinels)].mean() for row, (_, target) in zip(right, pairs, strict=True)]
        columns = {"length": sample.length, "passage": passage, "degenerate": is_degenerate(sample.tokens)}
        tables.append(
            sample.table.assign(**columns, uniform=True, restored=words, extractable=[row.all() for row in right])
        )
    table = pd.concat(tables, ignore_index=True)
    rates = rates_by(table, table["length"]).set_index("level")
    findings = [
        f"With {share:.0%} of {length} tokens hidden, the share of sequences in which all come back is "
        f"{format_interval(row['rate'], row['lower'], row['upper'], '.1%')}, and "
        f"{table['restored'][table['length'] == length].mean():.0%} of single tokens do."
        for length, row in rates.iterrows()
    ]
    caption, rows = "With 95% intervals, clustered by passage.", rates.rename(columns={"rate": "mean"})
    return Result(
        findings=findings,
        exhibits=[curve_exhibit("masked", "Restored whole", caption, rows, "Tokens", "Share of sequences", "log")],
        tables={"masked": table},
        provenance={"model": f"{run.name} at {checkpoint.origin}"},
    )
