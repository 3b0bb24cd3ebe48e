"""The coverage benchmark's cases for comparisons, extraction and the studies."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from interval_cases import Case, covers
from scipy import special
from simulate_runs import LOG_STEPS, Panels, finished, tries

import rotelab
from rotelab.comparison.runs import compare_runs
from rotelab.profiling.influence_analysis import analyse_influence
from rotelab.stats.across import trace
from rotelab.stats.basics import mean_interval, skewed_mean_interval
from rotelab.stats.forgetting import Plateau, fit_plateau
from rotelab.stats.laws import fit_law, rates_by
from rotelab.stats.logistic import fit_joint
from rotelab.studies.mitigations import gain_beyond_controls

SIZES = np.array([1e5, 1e6, 1e7])


def slope(levels, values):
    return np.polyfit(np.log10(levels), values, 1)[0]


def holds_all(table, truth):
    return None if (share := covers(table["lower"], table["upper"], truth)) is None else share == 1


def sized_effect(size, cohort, lag):
    """Larger models memorise more, and above all in early cohorts, so their profiles differ in shape too."""
    grown = np.log10(size / SIZES[0])
    early = cohort <= np.quantile(cohort, 0.25)
    return (0.3 + 0.05 * grown + 0.1 * grown**2 * early) * (0.3 + 0.7 * 2 ** (-lag / 60))


def three_sizes(rng, panels, *, seeds=((0,),) * 3, shared="sizes", seed_spread=0.0, control="auto"):
    """Compares three sizes. `seeds` has each size's, and `shared` says which runs score the same sequences."""
    truths = np.array([panels.effects(partial(sized_effect, size)) for size in SIZES])
    samples, runs = {}, []
    for at, size in enumerate(SIZES):
        for seed in seeds[at]:
            sample = {"all": 0, "sizes": seed, "none": (at, seed)}[shared]
            if sample not in samples:
                strength = rng.gamma(2, 0.5, (len(panels.cohort), 1)) if panels.skewed else 1
                samples[sample] = panels.errors(rng), strength
            errors, strength = samples[sample]
            effects = truths[at] * (1 + seed_spread * rng.standard_normal())
            panel = panels.panel(effects, (1 + 0.1 * at) * errors + 0.3 * panels.errors(rng), strength)
            about = {"metrics": {"parameters": size}, "control": control, "model": {"name": str(at)}}
            runs.append(finished(f"{at} {seed}", panel, seed, **about))
    compared = compare_runs(runs).profiles

    after = np.triu(np.ones(truths[0].shape, bool), 1)
    cells, first = truths[:, after], truths.diagonal(1, 1, 2)
    means = np.column_stack([first.mean(axis=1), cells.mean(axis=1), truths[:, :, -1].mean(axis=1)])
    rows, curve = compared.differences, compared.curves["instantaneous"]["0"]
    fits = [law.fit for law in compared.laws]
    kept = compared.retention.set_index("run").reindex(["0"]).iloc[0]
    held = {
        "Difference of means": covers(rows["lower"], rows["upper"], (means[1:] - means[0]).ravel()),
        "Ratio of means": covers(rows["ratio_lower"], rows["ratio_upper"], (means[1:] / means[0]).ravel()),
        "Band of a difference map": np.mean(
            [holds_all(compared.difference_maps[str(at)], cells[at] - cells[0]) for at in (1, 2)]
        ),
        "Band of a setting's map": np.mean([holds_all(compared.maps[str(at)], cells[at]) for at in (0, 1)]),
        "Overlaid curve": covers(curve["lower"], curve["upper"], first[0]),
        "Slope across profiles": covers([f.lower for f in fits], [f.upper for f in fits], slope(SIZES, means)),
        "Share of the effect kept": covers(kept["lower"], kept["upper"], 0.3 + 0.7 * 2 ** (-kept["lag"] / 60)),
    }
    if seed_spread:  # The other intervals are for sampling alone.
        return held
    pairs, true_rmse = compared.correlations, compared.prediction.true_rmse
    misses = {"predicted": 2 * cells[1] - cells[0] - cells[2], "naive": cells[1] - cells[2]}
    return held | {
        "Correlation": covers(pairs["lower"], pairs["upper"], np.corrcoef(cells)[np.triu_indices(3, 1)]),
        "Prediction's RMSE without noise": np.mean(
            [covers(*true_rmse[name][1:], np.sqrt(np.mean(miss**2))) for name, miss in misses.items()]
        ),
    }


def forgetting(rng, panels, fall, half_life=None, plateau=0.0):
    """A curve that falls to zero has no half-life to cover: it is right to claim no plateau above zero."""
    panel = panels.panel(panels.effects(lambda cohort, lag: fall(lag) + 0 * cohort), panels.errors(rng))
    fit = fit_plateau(trace(rotelab.estimate(panel, draws=0)).forgetting)
    if half_life is None:
        return {"Plateau, where there is none": not isinstance(fit, Plateau) or fit.plateau.lower <= 0}
    if not isinstance(fit, Plateau):
        return {"Half-life": None, "Plateau": None}
    return {"Half-life": covers(*fit.half_life[1:], half_life), "Plateau": covers(*fit.plateau[1:], plateau)}


def passages(rng, counts, windows, probability, contexts=(50,), ease=None):
    """Draws `counts[bucket]` passages with `windows(count)` windows each, all of which succeed or fail together."""
    bucket = np.repeat(list(counts), list(counts.values()))
    passage = np.repeat(np.arange(len(bucket)), windows(len(bucket)))
    ease, bucket = (rng.random(len(bucket)) if ease is None else ease)[passage], bucket[passage]
    return pd.concat(
        [tries(passage, ease < probability(bucket, context), bucket=bucket, context=context) for context in contexts],
        ignore_index=True,
    )


def logistic(intercept, per_duplicates, per_context=1.0):
    return lambda bucket, context: special.expit(
        intercept + per_duplicates * np.log10(bucket) + per_context * np.log10(context / 50)
    )


def extraction(rng, counts, intercept, per_duplicates, spread=0.0):
    """`spread` is that of the log of a passage's number of windows."""
    contexts, probability = np.array([25, 50, 100]), logistic(intercept, per_duplicates)
    table = passages(rng, counts, lambda n: np.ceil(rng.lognormal(0, spread, n)).astype(int), probability, contexts)
    truth = probability(np.array(list(counts))[:, None], contexts)
    by_context = np.average(truth, axis=0, weights=list(counts.values()))
    rates, joint = pd.concat([rates_by(table), rates_by(table, "bucket")]), fit_joint(table, ["bucket", "context"])
    held = {
        "Extractable share": covers(rates["lower"][:1], rates["upper"][:1], by_context.mean()),
        "Extractable share at a level": covers(rates["lower"][1:], rates["upper"][1:], truth.mean(axis=1)),
        "Joint log-odds": None
        if isinstance(joint, str)
        else covers(joint["lower"], joint["upper"], [per_duplicates, 1]),
    }
    laws = {"duplicates": ("bucket", slope(list(counts), truth.mean(axis=1)))}
    for law, (column, true_slope) in (laws | {"context": ("context", slope(contexts, by_context))}).items():
        fit = fit_law(table, column)
        held[f"Slope by {law}"] = None if isinstance(fit, str) else covers(fit.lower, fit.upper, true_slope)
    return held


def uniform_sample(rng, share, draws=300):
    """Windows are drawn independently from a corpus of a few long passages, in each of which a part comes back."""
    position = rng.random(draws)
    table = tries((position * 20).astype(int), position % 0.25 < share / 4, uniform=True)
    rates = rates_by(table)
    return {"Extractable share": covers(rates["lower"], rates["upper"], share)}


def extraction_sweep(rng, shares, count, seeds=1, spread=0.0, shared=True):
    """Compares three sizes, whose extractable shares are `shares` at one copy and twice that at ten."""
    runs, counts = [], {1: count // 2, 10: count // 2}
    windows, ease = np.ceil(rng.lognormal(0, spread, count)).astype(int), rng.random(count)
    for at, size in enumerate(SIZES):
        for seed in range(seeds):
            moved = np.where(rng.random(count) < (0.2 if shared else 1), rng.random(count), ease)
            table = passages(rng, counts, lambda _: windows, lambda b, _, at=at: shares[at] * (1 + (b > 1)), ease=moved)
            corpus = {"sample": "one" if shared else f"{at} {seed}"}
            runs.append(finished(f"{at} {seed}", table.assign(parameters=size), seed, None, corpus, model={"name": at}))
    compared = compare_runs(runs).extractions
    means = np.array(shares) * (1 + windows[count // 2 :].sum() / windows.sum())
    rows, curve = compared.differences, compared.curves["duplicates"]["2"]
    (fit,) = (law.fit for law in compared.laws if law.law == "size")
    return {
        "Difference of extractable shares": covers(rows["lower"], rows["upper"], means[1:] - means[0]),
        "Ratio of extractable shares": covers(rows["ratio_lower"], rows["ratio_upper"], means[1:] / means[0]),
        "Slope across extractions": covers(fit.lower, fit.upper, slope(SIZES, means)),
        "Overlaid extractable share": covers(curve["lower"], curve["upper"], shares[2] * np.array([1, 2])),
    }


def canaries(rng, top_guess, count=16, secrets=10_000):
    """A secret is the top guess with some probability, and otherwise has any rank."""
    rank = np.where(rng.random(count) < top_guess, 1, rng.integers(1, secrets + 1, count))
    by_chance = np.log2(secrets) - special.gammaln(secrets + 1) / secrets / np.log(2)
    _, lower, upper = skewed_mean_interval(np.log2(secrets / rank), (0, np.log2(secrets)))
    return {"Canary exposure": covers(lower, upper, top_guess * np.log2(secrets) + (1 - top_guess) * by_chance)}


def counterfactual(rng, pairs):
    """Each pair of models gives the mean of 200 sequences' heavy-tailed gaps."""
    _, lower, upper = mean_interval(rng.standard_t(3, (pairs, 200)).mean(axis=1))
    return {"Counterfactual memorisation": covers(lower, upper, 0)}


def causal_effects(rng, count):
    """Passages' effects are skewed, as a few are memorised far more than the rest."""
    _, lower, upper = skewed_mean_interval(rng.exponential(size=count))
    return {"Causal effect by kind of passage": covers(lower, upper, 1)}


def mitigation(rng, count):
    """A mitigation takes a skewed amount off each trained sequence, and moves batch-mates and controls too."""
    batch = np.append(np.arange(count) // 8, np.full(count, np.nan))
    change = rng.exponential(size=2 * count) - np.append(rng.exponential(size=count), np.zeros(count))
    change[:count] += np.repeat(0.3 * rng.standard_normal(count // 8), 8)
    _, lower, upper = gain_beyond_controls(pd.DataFrame({"sequence": range(2 * count), "batch": batch}), change)
    return {
        "Mitigation's memorisation": covers(lower, upper, -1),
        "Mitigation's held-out loss": covers(*skewed_mean_interval(change[count:]).iloc[1:], 1),
    }


def influence(rng, panels):
    """Each sequence's influence is skewed, and shares a part with its batch."""
    did = rotelab.estimate(panels.panel(panels.effects(lambda cohort, lag: 1 + 0 * lag), panels.errors(rng)), draws=0)
    table = pd.DataFrame({"cohort": panels.cohort, "batch": panels.batch}).dropna().astype(int)
    by_batch = 0.3 * rng.standard_normal(len(table))[table["batch"]]
    table = table.assign(influence=rng.exponential(size=len(table)) + by_batch, twin=rng.random(len(table)))
    curves = analyse_influence(table, did.cells, did, 0).curves
    return {"Influence figure": np.mean([covers(curve["lower"], curve["upper"], 1) for curve in curves.values()])}


EASY = Panels(steps=tuple(range(0, 301, 50)), sequences=40, held_out=120)
LOG_SPACED = replace(EASY, steps=LOG_STEPS)
NOISY_START = replace(EASY, untrained_noise=0.5, batches=10, skewed=True)
LONG = Panels(steps=tuple(range(0, 801, 50)))
PYTHIA_STEPS = Panels(steps=(0, 1, 2, 4, 8, 16, 32, *range(50, 601, 50)))
THREE = ((0, 1, 2),) * 3


def exponential(lag):
    return 0.15 + 0.5 * 2 ** (-lag / 50)


def levels(count, passages):
    return dict.fromkeys(np.unique(np.geomspace(1, 900, count).round().astype(int)), passages)


def case(name, function, trials, *arguments, **options):
    return Case(name, lambda rng: function(rng, *arguments, **options), trials)


CASES = [
    case("paired", three_sizes, 200, EASY),
    case("unpaired", three_sizes, 200, EASY, shared="none"),
    case("log-spaced steps", three_sizes, 200, LOG_SPACED),
    case("not-yet controls", three_sizes, 200, EASY, control="not_yet_treated"),
    case("noisy, skewed early cohort", three_sizes, 200, NOISY_START),
    case("3 seeds on shared sequences", three_sizes, 80, EASY, seeds=THREE, shared="all"),
    case("2 seeds that differ", three_sizes, 100, EASY, seeds=((0, 1),) * 3, seed_spread=0.15),
    case("unmatched seeds", three_sizes, 100, EASY, seeds=((0, 1, 2), (3, 4), (5,)), seed_spread=0.15),
    case("even steps", forgetting, 200, LONG, exponential, 50, 0.15),
    case("Pythia's steps", forgetting, 200, PYTHIA_STEPS, exponential, 50, 0.15),
    case("log-spaced, one cohort", forgetting, 200, Panels(LOG_STEPS, 200, 400, 100, 0.05), exponential, 50, 0.15),
    case("power law", forgetting, 200, LONG, lambda lag: 0.65 * (1 + lag / 30) ** -0.6),
    case("noisy power law", forgetting, 200, replace(LONG, noise=0.3), lambda lag: 0.65 * (1 + lag / 60) ** -1),
    case("equal passages", extraction, 200, levels(5, 40), -2, 1),
    case("unequal passages", extraction, 200, levels(5, 60), -2, 1, 1.5),
    case("a level of one passage", extraction, 200, {1: 100, 10: 50, 100: 20, 900: 1}, -2, 0.7, 0.7),
    case("many thin levels", extraction, 200, levels(30, 2), -1, 0.7),
    case("few hits", extraction, 200, levels(3, 100), -4, 0.6),
    case("rare hits", extraction, 200, levels(3, 100), -6, 0),
    case("uniform, rare hits", uniform_sample, 1000, 0.0006),
    case("uniform", uniform_sample, 1000, 0.1),
    case("paired runs", extraction_sweep, 100, (0.2, 0.25, 0.35), 200),
    case("unpaired, unequal passages", extraction_sweep, 100, (0.2, 0.25, 0.35), 200, spread=1.5, shared=False),
    case("runs with rare hits", extraction_sweep, 100, (0.001, 0.002, 0.005), 300),
    case("3 seeds on shared passages", extraction_sweep, 50, (0.2, 0.25, 0.35), 100, seeds=3),
    case("never planted", canaries, 2000, 0),
    case("half are guessed", canaries, 2000, 0.5),
    case("nearly all are guessed", canaries, 2000, 0.95),
    case("2 pairs", counterfactual, 2000, 2),
    case("6 pairs", counterfactual, 2000, 6),
    case("4 passages", causal_effects, 2000, 4),
    case("10 passages", causal_effects, 2000, 10),
    case("40 passages", causal_effects, 2000, 40),
    case("40 sequences a side", mitigation, 400, 40),
    case("320 sequences a side", mitigation, 400, 320),
    case("skewed, in batches", influence, 200, replace(EASY, sequences=100, batches=10, skewed=True)),
]
