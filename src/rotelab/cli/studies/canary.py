"""Exposure (Carlini et al., 2019): log2 of the number of possible secrets, less log2 of the true one's rank."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from rotelab.cli.job import Job
from rotelab.cli.studies.shared import curve_exhibit, final_loglik, in_words, mean_interval
from rotelab.cli.toy import ToySubject
from rotelab.data.sequences import ArraySource
from rotelab.errors import InputError, require
from rotelab.report.result import Result
from rotelab.settings.commands import StudyConfig
from rotelab.storage.cache import digest

NAME_TOKENS = 4


def run(config: StudyConfig, job: Job) -> Result:
    subject = ToySubject(config, job.cache, job.tracking.log_update)
    if subject.tokenizer is None:
        raise InputError("canaries are written in digits, so the corpus needs a tokenizer")
    spec, rng = subject.spec, np.random.default_rng(config.seeds.sample)
    digits, letters = (
        [ids[-1] for ids in subject.tokenizer.encode(list(each))] for each in ("0123456789", "abcdefghijklm")
    )
    secrets = np.array(list(product(digits, repeat=config.digits)))
    copies = np.repeat([0, *config.corpus.copies], config.canaries)
    require(copies.sum() <= spec.batches.size, f"the canaries need {copies.sum():,} trained rows: raise trainer.steps")
    require(NAME_TOKENS + config.digits <= subject.rows.shape[1], "a canary is longer than a row: raise corpus.length")

    # A canary is a name of its own and then a secret, at the start of some trained rows.
    possible = np.array(list(product(letters, repeat=NAME_TOKENS)))
    names, true = rng.choice(possible, len(copies), replace=False), rng.integers(len(secrets), size=len(copies))
    rows = subject.rows.take(spec.batches.ravel()).array
    hosts = rng.permutation(len(rows))[: copies.sum()]
    rows[hosts, : NAME_TOKENS + config.digits] = np.repeat(np.hstack([names, secrets[true]]), copies, axis=0)
    planted = ArraySource(rows, digest(rows.tolist()))
    spec = replace(spec, rows=planted, batches=np.arange(len(rows)).reshape(spec.batches.shape))

    candidates = np.hstack([np.repeat(names, len(secrets), axis=0), np.tile(secrets, (len(names), 1))])
    loglik = final_loglik(spec, config, job, candidates).reshape(len(names), -1)
    rank = (loglik >= loglik[np.arange(len(names)), true, None]).sum(axis=1)
    table = pd.DataFrame({"copies": copies, "rank": rank, "exposure": np.log2(len(secrets) / rank)})
    means = table.groupby("copies")["exposure"].apply(mean_interval).unstack().clip(0, np.log2(len(secrets)))
    most = means.index[-1]
    caption = "Mean exposure, with 95% intervals over canaries. A secret that was never planted has about 1.4 bits."
    return Result(
        findings=[
            f"Out of {np.log2(len(secrets)):.1f} bits, a secret's exposure is {in_words(means.loc[0])} if it is never "
            f"planted, {in_words(means.iloc[1])} at {means.index[1]} and {in_words(means.loc[most])} at {most} copies.",
            f"{(rank[copies == most] == 1).sum()} of {config.canaries} secrets with {most} copies are the top guess.",
        ],
        exhibits=[curve_exhibit("exposure", "Exposure", caption, means.iloc[1:], "Copies", "Exposure (bits)", "log")],
        tables={"exposure": table},
        curves=[means["mean"].rename("exposure/bits").reset_index()],
    )
