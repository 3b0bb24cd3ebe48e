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


def test_a_hit_never_lowers_an_upper_bound():
    table = pd.DataFrame({"passage": np.minimum(np.arange(300) // 20, 14), "degenerate": False})
    uppers = [rates_by(table.assign(extractable=table.index < hits))["upper"].item() for hits in range(0, 301, 7)]
    assert uppers[0] > 0.2 and (np.diff(uppers) > 0).all()


def test_one_hit_makes_no_law():
    table = pd.DataFrame({"passage": range(300), "bucket": np.repeat([1, 10, 100], 100), "context": [8, 16, 32] * 100})
    table["extractable"] = table.index == 199
    assert "fewer than 10" in fit_joint(table, ["bucket", "context"])
    assert fit_law(table.assign(extractable=table.index == 299), "bucket").lower < 0


def test_the_joint_models_errors_are_those_of_refitting_without_each_passage():
    table = verdicts(np.random.default_rng(0), lambda x: special.expit(x - 1), passages=60, windows=2)
    (fit,) = fit_joint(table, ["bucket"]).itertuples()
    refits = [fit_joint(table[table["passage"] != left_out], ["bucket"])["log_odds"].item() for left_out in range(60)]
    assert 1.96 < (fit.upper - fit.log_odds) / np.linalg.norm(np.subtract(refits, fit.log_odds)) < 2.2
