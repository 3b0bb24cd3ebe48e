"""Extraction from a masked model of the T5 family."""

from itertools import count, takewhile

import numpy as np
import pandas as pd

from rotelab.cli.indexes import indexable
from rotelab.cli.job import Job
from rotelab.cli.prompts import window_sampler
from rotelab.cli.revisions import final_checkpoint, model_tokenizer
from rotelab.cli.studies.shared import curve_exhibit
from rotelab.errors import InputError, require
from rotelab.indexing.passages import is_degenerate, number_passages
from rotelab.indexing.windows import sample_positions
from rotelab.report.result import Result
from rotelab.scoring.loading import device_for, load_model
from rotelab.scoring.masked import corrupt, restored
from rotelab.settings.commands import StudyConfig
from rotelab.settings.model import PretrainedConfig
from rotelab.stats.laws import rates_by


def run(config: StudyConfig, job: Job) -> Result:
    if not isinstance(config.model, PretrainedConfig):
        raise InputError("the masked study needs model=hf, with a T5 in model.path=")
    checkpoint = final_checkpoint(config.model.path, job.cache)
    tokenizer = model_tokenizer(config.model.path, checkpoint, job.cache)
    if tokenizer is None or tokenizer.end_id is None or tokenizer.backend.token_to_id("<extra_id_0>") is None:
        raise InputError(f"{config.model.path} has no tokenizer with T5's sentinels")
    vocabulary = tokenizer.backend.get_vocab()
    sentinels = [vocabulary[name] for name in takewhile(vocabulary.get, (f"<extra_id_{n}>" for n in count()))]
    index, sampler = indexable(config.corpus, job.cache, tokenizer).cached(job.cache), window_sampler(config)
    seed = config.seeds.sample
    samples = [sample_positions(index, each, sampler.size, seed, from_start=False) for each in sampler.lengths or [200]]
    require(all(len(sample.tokens) for sample in samples), "sampler.lengths is longer than every document")
    model = load_model(checkpoint.fetch(job.scratch), "AutoModelForSeq2SeqLM").to(
        device_for(config.trainer.accelerator)
    )

    rng, tables = np.random.default_rng(seed), []
    for sample in samples:
        (passage,) = number_passages([sample])  # Lengths are never pooled, so one need not link another's passages.
        hidden = np.arange(sample.length) < max(1, round(config.masked * sample.length))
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
        f"With {config.masked:.0%} of {length} tokens hidden, all come back in {row['rate']:.1%} of sequences "
        f"(95% interval {row['lower']:.1%} to {row['upper']:.1%}), and "
        f"{table['restored'][table['length'] == length].mean():.0%} of tokens do."
        for length, row in rates.iterrows()
    ]
    caption, rows = "With 95% intervals, clustered by passage.", rates.rename(columns={"rate": "mean"})
    return Result(
        findings=findings,
        exhibits=[curve_exhibit("masked", "Restored whole", caption, rows, "Tokens", "Share of sequences", "log")],
        tables={"masked": table},
        provenance={"model": f"{config.model.path} at {checkpoint.origin}"},
    )
