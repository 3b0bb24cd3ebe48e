"""Extraction from masked models of the T5 family, by length, size and duplicates."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from rotelab import InputError, Result, TrainingRun
from rotelab.studies.infilling import corrupt, restored
from rotelab.studies.showing import curve_exhibit
from rotelab.toolkit import (
    FIT_COLUMNS,
    Windows,
    bucket_of,
    fit_law,
    format_interval,
    is_degenerate,
    number_passages,
    rates_by,
    released_beside,
    require,
    sample_duplicates,
    sample_positions,
    with_interval,
)

Pair = tuple[list[int], list[int]]  # T5's input and target.


def study(
    run: TrainingRun,
    share: float,
    lengths: list[int] | None,
    count: int | None,
    sampler: str = "auto",
    others: Sequence[str] = (),
) -> Result:
    """Hides a `share` of the tokens of `count` windows of each length, and asks each T5 for all of them back.

    With the `sampler` "duplicates", it takes so many for each quarter octave of counts in the corpus.
    """
    if run.documents is None:
        raise InputError("the masked study needs model=hf, with a T5 in model.path=, and a corpus of text")
    tokenizer = run.tokenizer
    sentinels = _sentinels(tokenizer.backend.get_vocab()) if tokenizer else []
    if tokenizer is None or tokenizer.end_id is None or not sentinels:
        raise InputError(f"{run.name} has no tokenizer with T5's sentinels")
    require(sampler in ("auto", "uniform", "duplicates"), f"the masked study cannot use sampler={sampler}")
    require(len({run.name, *others}) > len(others), "model and others must all differ")
    models = [run, *(released_beside(run, path) for path in others)]
    for model in models[1:]:
        require(model.tokenizer and model.tokenizer.agrees_with(tokenizer), f"{model.name} has another tokenizer")

    index, seed, lengths, count = run.documents.cached(run.cache), run.seeds.sample, lengths or [200], count or 1000
    require(max(lengths) <= (index.ends - index.starts).max(), "sampler.lengths is longer than every document")
    if sampler == "duplicates":
        samples = sample_duplicates(index, lengths, count, seed)
    else:
        samples = [sample_positions(index, length, count, seed, from_start=False) for length in lengths]
    windows, pairs = _hide(samples, share, sentinels, seed)
    windows["uniform"] = sampler != "duplicates"

    table = pd.concat([_try(model, windows, pairs, sentinels, tokenizer.end_id) for model in models], ignore_index=True)
    provenance = {"model": "; ".join(f"{model.name} at {model.checkpoints[-1].origin}" for model in models)}
    return (
        _by_length(table[table["model"] == run.name], share)
        + _laws(table, run.name)
        + Result(tables={"masked": table}, provenance=provenance)
    )


def _sentinels(vocabulary: dict[str, int]) -> list[int]:
    names = itertools.takewhile(vocabulary.__contains__, (f"<extra_id_{number}>" for number in itertools.count()))
    return [vocabulary[name] for name in names]


def _hide(samples: Sequence[Windows], share: float, sentinels: list[int], seed: int) -> tuple[pd.DataFrame, list[Pair]]:
    """Draws one mask for each window, which all models share."""
    rng, tables, pairs = np.random.default_rng(seed), [], []
    for sample in samples:
        (passage,) = number_passages([sample])  # Lengths are never pooled, so one need not link another's passages.
        hidden = np.arange(sample.length) < max(1, round(share * sample.length))
        pairs += [corrupt(ids, rng.permutation(hidden), sentinels) for ids in sample.tokens]
        columns = {"length": sample.length, "passage": passage, "degenerate": is_degenerate(sample.tokens)}
        tables.append(sample.table.assign(**columns, bucket=bucket_of(sample.table["duplicates"].to_numpy())))
    return pd.concat(tables, ignore_index=True), pairs


def _try(run: TrainingRun, windows: pd.DataFrame, pairs: list[Pair], sentinels: list[int], end_id: int) -> pd.DataFrame:
    model = run.loader.load(run.checkpoints[-1], "AutoModelForSeq2SeqLM")
    right = restored(model, pairs, end_id)
    return windows.assign(
        restored=[hits[~np.isin(target, sentinels)].mean() for hits, (_, target) in zip(right, pairs, strict=True)],
        extractable=[hits.all() for hits in right],
        model=run.name,
        parameters=model.num_parameters(),
    )


def _by_length(table: pd.DataFrame, share: float) -> Result:
    rates = rates_by(table, table["length"]).set_index("level")
    findings = [
        f"With {share:.0%} of {length} tokens hidden, the share of sequences in which all come back is "
        f"{format_interval(row['rate'], row['lower'], row['upper'], '.1%')}, and "
        f"{table['restored'][table['length'] == length].mean():.0%} of single tokens do."
        for length, row in rates.iterrows()
    ]
    verdict = []
    if not table["uniform"].all():
        verdict.append("The sample over-represents repeated text on purpose, so its rates are not the corpus's.")
    key_figures = [
        with_interval("Restored whole", row["rate"], row["lower"], row["upper"], ".1%", meaning=f"at {length} tokens")
        for length, row in rates.iterrows()
    ]
    described = Result([*findings, *verdict], verdict=verdict, key_figures=key_figures)
    return described + _curve("masked", "Restored whole", rates, "Tokens")


def _laws(table: pd.DataFrame, main: str) -> Result:
    """Fits the laws at each length: size over all models, and duplicates in the main one."""
    result, fits = Result(), []
    for length, tries in table.groupby("length"):
        laws = {"size": (tries, "parameters"), "duplicates": (tries[tries["model"] == main], "bucket")}
        for law, (rows, column) in laws.items():
            if rows[column].nunique() < 2 or (law == "duplicates" and rows["uniform"].all()):
                continue
            level, rates = "parameters" if law == "size" else law, rates_by(rows, column).set_index("level")
            result += _curve(f"{law}-{length}", f"The {law} law at {length} tokens", rates, level.capitalize())
            if isinstance(fit := fit_law(rows, column), str):
                result.findings.append(f"At {length} tokens the {law} law has no fit: {fit}.")
                continue
            points = format_interval(100 * fit.slope, 100 * fit.lower, 100 * fit.upper, "+.1f", unit="points")
            result.findings.append(f"At {length} tokens, ten times the {level} changes that share by {points}.")
            fits.append({"law": law, "length": length, **vars(fit)})
    return result + Result(tables={"fits": pd.DataFrame(fits, columns=[*FIT_COLUMNS, "length"])} if fits else {})


def _curve(name: str, title: str, rates: pd.DataFrame, axis: str) -> Result:
    caption, rows = "With 95% intervals, clustered by passage.", rates.rename(columns={"rate": "mean"})
    return Result(exhibits=[curve_exhibit(name, title, caption, rows, axis, "Share of sequences", "log")])
