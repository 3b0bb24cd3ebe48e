"""Counterfactual memorisation (Zhang et al., 2021): a row's score in models that saw it, less in those that did not."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rotelab.cli.job import Job
from rotelab.cli.studies.shared import curve_exhibit, final_loglik, in_words, mean_interval
from rotelab.cli.toy import ToySubject
from rotelab.data.shuffle import shuffled
from rotelab.errors import require
from rotelab.report.result import Result
from rotelab.settings.commands import StudyConfig

BINS = 10


def run(config: StudyConfig, job: Job) -> Result:
    subject = ToySubject(config, job.cache, job.tracking.log_update)
    spec, size = subject.spec, subject.spec.batches.size
    require(config.trainer.epochs == 1, "this study trains each model for one epoch: leave trainer.epochs=1")
    require(len(subject.design.spare) >= size, f"the corpus is too small: the pool needs {2 * size:,} rows")
    pool = np.concatenate([spec.batches.ravel(), subject.design.spare[:size]])
    ids = np.sort(shuffled(pool, config.seeds.sample, "rows")[: getattr(config.sampler, "rows", None) or 2000])
    rows = subject.rows.take(ids).array

    seen, unseen = [], []
    for pair in range(config.pairs):
        split = shuffled(pool, config.seeds.order, f"pair {pair}").reshape(2, *spec.batches.shape)
        # The two models share their initial weights, and each row is in exactly one of them.
        both = [final_loglik(replace(spec, batches=half, seed=spec.seed + pair), config, job, rows) for half in split]
        in_first = np.isin(ids, split[0])
        seen.append(np.where(in_first, *both))
        unseen.append(np.where(in_first, *both[::-1]))
    gaps = pd.DataFrame(np.subtract(seen, unseen))
    table = pd.DataFrame({"sequence": ids, "memorisation": gaps.mean(), "se": gaps.sem()})
    table["loglik"] = (np.mean(seen, axis=0) + np.mean(unseen, axis=0)) / 2

    overall = mean_interval(gaps.mean(axis=1))
    bins = pd.qcut(table["loglik"].rank(method="first"), BINS)
    by_ease = pd.DataFrame(
        {rows["loglik"].mean(): mean_interval(gaps[rows.index].mean(axis=1)) for _, rows in table.groupby(bins)}
    ).T
    reliable = max(0, 1 - (table["se"] ** 2).mean() / table["memorisation"].var())
    caption = "Rows in tenths by how easy they are, with 95% intervals over the pairs of models."
    axes = "Log-likelihood (nats a token)", "Memorisation (nats a token)"
    return Result(
        findings=[
            f"Over {2 * config.pairs} models, counterfactual memorisation averages {in_words(overall)} nats a token.",
            f"It is {in_words(by_ease.iloc[0])} in the hardest tenth of rows, {in_words(by_ease.iloc[BINS // 2])} "
            f"in the middle, and {in_words(by_ease.iloc[-1])} in the easiest.",
            f"About {reliable:.0%} of the variance between rows' estimates is real, and the rest is noise.",
        ],
        exhibits=[curve_exhibit("counterfactual", "Counterfactual memorisation", caption, by_ease, *axes, "linear")],
        tables={"counterfactual": table},
        metrics=overall.add_prefix("counterfactual/").to_dict(),
    )
