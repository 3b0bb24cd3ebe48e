"""Exposure (Carlini et al., 2019): log2 of the number of possible secrets minus log2 of the true one's rank."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from rotelab import InputError, Result, TrainingRun
from rotelab.studies.showing import curve_exhibit, in_words, key_mean
from rotelab.toolkit import ScoringConfig, Sequences, final_loglik, overwritten, require, skewed_mean_interval, variant

NAME_TOKENS = 4
TIMES = {0: "nowhere", 1: "once"}
CHANCE = 1 / np.log(2)  # The mean exposure of a secret whose rank is uniform, in bits.


def study(run: TrainingRun, digits: int, canaries: int, levels: Sequence[int], scoring: ScoringConfig) -> Result:
    """Plants `canaries` secrets of so many `digits` at each of the `levels` of copies, and ranks each one."""
    if run.tokenizer is None:
        raise InputError("canaries are written in digits, so the corpus needs a tokenizer")
    spec, rng = run.known_retraining().spec, np.random.default_rng(run.seeds.sample)
    numerals, letters = (
        [ids[-1] for ids in run.tokenizer.encode(list(symbols))] for symbols in ("0123456789", "abcdefghijklm")
    )
    secrets = np.array(list(product(numerals, repeat=digits)))
    copies = np.repeat([0, *levels], canaries)
    require(
        copies.sum() <= spec.batches.size, f"the canaries need {copies.sum():,} trained sequences: raise trainer.steps"
    )
    trained, length = run.sequences.take(spec.batches.ravel()), NAME_TOKENS + digits
    require(
        (trained.lengths >= length).sum() >= copies.sum(),
        f"the canaries need {copies.sum():,} trained sequences of {length} tokens or more: raise corpus.length",
    )

    # A canary is a name of its own and then a secret, at the start of some trained sequences.
    possible = np.array(list(product(letters, repeat=NAME_TOKENS)))
    names, true = rng.choice(possible, len(copies), replace=False), rng.integers(len(secrets), size=len(copies))
    carriers = rng.permutation(np.flatnonzero(trained.lengths >= length))[: copies.sum()]
    planted = overwritten(trained, carriers, np.repeat(np.hstack([names, secrets[true]]), copies, axis=0))
    run = variant(run, sequences=planted, batches=np.arange(len(trained)).reshape(spec.batches.shape))

    candidates = np.hstack([np.repeat(names, len(secrets), axis=0), np.tile(secrets, (len(names), 1))])
    loglik = final_loglik(run, Sequences.from_array(candidates), scoring).reshape(len(names), -1)
    rank = (loglik >= loglik[np.arange(len(names)), true, None]).sum(axis=1)
    table = pd.DataFrame({"copies": copies, "rank": rank, "exposure": np.log2(len(secrets) / rank)})
    means = table.groupby("copies")["exposure"].apply(skewed_mean_interval, (0, np.log2(len(secrets)))).unstack()
    most, above = means.index[-1], [level for level in levels if means.loc[level, "lower"] > CHANCE]
    caption = "Mean exposure, with 95% intervals over canaries. A secret that was never planted has about 1.4 bits."
    return Result(
        findings=[
            f"Out of {np.log2(len(secrets)):.1f} bits, a secret's exposure is {in_words(means.loc[0])} if it is never "
            f"planted, {in_words(means.iloc[1])} at {means.index[1]} and {in_words(means.loc[most])} at {most} copies.",
            f"{(rank[copies == most] == 1).sum()} of {canaries} secrets with {most} copies are the top guess.",
        ],
        verdict=[
            f"A canary is a random secret that is planted in training. Its exposure is how far the model narrows down "
            f"the {len(secrets):,} possible ones, in bits, and a guess gets about {CHANCE:.1f}.",
            f"The interval lies above a guess at {', '.join(map(str, above))} copies."
            if above
            else "At no number of copies does the interval lie above a guess.",
        ],
        key_figures=[
            key_mean("Exposure", means.loc[level], "bits", f"if planted {TIMES.get(level, f'{level} times')}")
            for level in means.index[[0, 1, -1]].unique()
        ],
        exhibits=[curve_exhibit("exposure", "Exposure", caption, means.iloc[1:], "Copies", "Exposure (bits)", "log")],
        tables={"exposure": table},
        curves=[means["mean"].rename("exposure/bits").reset_index()],
    )
