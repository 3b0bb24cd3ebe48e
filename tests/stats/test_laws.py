import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from rotelab.stats.laws import fit_law, rates_by
from rotelab.stats.logistic import fit_joint


def verdicts(rng, chance, passages=200, windows=5):
    """Windows of a passage succeed or fail together."""
    level = rng.choice([1, 10, 100], passages)
    table = pd.DataFrame({"bucket": level, "extractable": rng.random(passages) < chance(np.log10(level))})
    return table.assign(passage=table.index, degenerate=False).loc[table.index.repeat(windows)]


def test_intervals_cover_a_planted_slope_and_rate_despite_overlapping_windows():
    slopes, rates = [], []
    for seed in range(200):
        table = verdicts(np.random.default_rng(seed), lambda x: 0.2 + 0.15 * x)
        fit, share = fit_law(table, "bucket"), rates_by(table).iloc[0]
        slopes.append(fit.lower < 0.15 < fit.upper)
        rates.append(share["lower"] < 0.35 < share["upper"])
    assert 0.91 < np.mean(slopes) < 0.99 and 0.91 < np.mean(rates) < 0.99


def test_slope_and_r2_are_those_of_the_levels_shares():
    table = verdicts(np.random.default_rng(0), lambda x: 0.1 + 0.2 * x**2)
    shares = table.groupby("bucket")["extractable"].mean()
    line, fit = stats.linregress(np.log10(shares.index), shares), fit_law(table, "bucket")
    assert (fit.slope, fit.r2) == pytest.approx((line.slope, line.rvalue**2))


def test_the_joint_model_recovers_log_odds_or_says_why_not():
    table = verdicts(np.random.default_rng(0), lambda x: special.expit(x - 1), passages=3000)
    (fit,) = fit_joint(table, ["bucket"]).itertuples()
    assert fit.lower < 1 < fit.upper < 1.2
    assert "separates" in fit_joint(table.assign(extractable=table["bucket"] > 5), ["bucket"])
    assert fit_law(table.assign(extractable=False), "bucket") == "nothing is extractable"


def test_a_dip_is_flagged():
    table = verdicts(np.random.default_rng(0), lambda x: np.where(x == 1, 0.8, 0.2))
    assert rates_by(table, table["bucket"])["dips"].tolist() == [False, False, True]


def test_with_no_hit_a_uniform_sample_is_worth_its_draws_and_another_only_its_passages():
    table = pd.DataFrame({"sequence": range(1000), "extractable": False, "degenerate": False})
    table["passage"] = table["sequence"] % 5
    for uniform, trials in [(True, 1000), (False, 5)]:
        wilson = stats.binomtest(0, trials).proportion_ci(method="wilson").high
        assert rates_by(table.assign(uniform=uniform), None)["upper"].item() == pytest.approx(wilson)
