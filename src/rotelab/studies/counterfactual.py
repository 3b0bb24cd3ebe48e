"""Counterfactual memorisation (Zhang et al., 2021): a score in the models that saw a sequence, minus the others'."""

import numpy as np
import pandas as pd

from rotelab import Result, TrainingRun
from rotelab.studies.showing import curve_exhibit, in_words, key_mean
from rotelab.toolkit import ScoringConfig, final_loglik, mean_interval, require, shuffled, variant

BINS = 10


def study(run: TrainingRun, pairs: int, count: int | None, scoring: ScoringConfig) -> Result:
    """Trains `pairs` of models, each pair on the two halves of one pool, and scores `count` of its sequences."""
    retraining = run.known_retraining()
    spec, size, unused = retraining.spec, retraining.spec.batches.size, retraining.split.unused
    require(spec.trainer.epochs == 1, "this study trains each model for one epoch: leave trainer.epochs=1")
    require(len(unused) >= size, f"the corpus is too small: the pool needs {2 * size:,} sequences")
    pool = np.concatenate([spec.batches.ravel(), unused[:size]])
    ids = np.sort(shuffled(pool, run.seeds.sample, "rows")[: count or 2000])
    ids = ids[run.sequences.take(ids).target_counts > 0]
    sequences = run.sequences.take(ids)

    seen, unseen = [], []
    for pair in range(pairs):
        split = shuffled(pool, run.seeds.order, f"pair {pair}").reshape(2, *spec.batches.shape)
        # The two models share their initial weights, and each sequence is in exactly one of them.
        both = [final_loglik(variant(run, batches=half, seed=spec.seed + pair), sequences, scoring) for half in split]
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
    caption = "Sequences in tenths by how easy they are, with 95% intervals over the pairs of models."
    axes = "Log-likelihood (nats per token)", "Memorisation (nats per token)"
    return Result(
        findings=[
            f"Over {2 * pairs} models, counterfactual memorisation averages {in_words(overall)} nats per token.",
            f"It is {in_words(by_ease.iloc[0])} in the hardest tenth of sequences, {in_words(by_ease.iloc[BINS // 2])} "
            f"in the middle, and {in_words(by_ease.iloc[-1])} in the easiest.",
            f"About {reliable:.0%} of the variance between sequences' estimates is real, and the rest is noise.",
        ],
        key_figures=[
            key_mean("Counterfactual memorisation", row, "nats per token", meaning)
            for meaning, row in [
                ("in all sequences", overall),
                ("in the hardest tenth", by_ease.iloc[0]),
                ("in the easiest tenth", by_ease.iloc[-1]),
            ]
        ],
        exhibits=[curve_exhibit("counterfactual", "Counterfactual memorisation", caption, by_ease, *axes, "linear")],
        tables={"counterfactual": table},
        metrics=overall.add_prefix("counterfactual/").to_dict(),
    )
