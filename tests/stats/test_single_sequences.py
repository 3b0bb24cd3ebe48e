"""Single sequences' tests, AUCs and groups, against plain computations and simulated truths."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from intervals_examples import CASES, HARD, World, listing
from scipy import stats
from support import GOLDEN

import rotelab
from rotelab.profiling.examples import Scores, rank_examples
from rotelab.profiling.groups import break_down, number_groups
from rotelab.profiling.membership import measure_membership
from rotelab.stats.auc import Matchup, NonMembers, separation
from rotelab.stats.conformal import judge_sequences, q_values

QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def scores_of(panel, **options):
    return Scores.of(panel, rotelab.estimate(panel, draws=0, **options))


@pytest.mark.parametrize("name", ["uneven", "no_never", "offgrid", "tiny", "two"])
@pytest.mark.parametrize("control", ["never_treated", "not_yet_treated"])
def test_a_cohorts_examples_average_to_its_cells(name, control):
    scores = scores_of(pd.read_csv(GOLDEN / f"{name}.csv"), control=control, inference="did")
    examples, cells = rank_examples(scores).table, scores.estimate.cells
    cells = cells[cells["step"] >= cells["cohort"]].groupby("cohort")["effect"]
    means = examples.groupby("cohort")[["effect", "final_effect"]].mean()
    np.testing.assert_allclose(means, np.column_stack([cells.first(), cells.last()]), atol=1e-9)
    assert examples["p_value"].between(0, 1, inclusive="right").all()


def test_a_loss_gives_the_same_list_and_an_unknown_direction_both_sides():
    panel = pd.read_csv(GOLDEN / "equal.csv")
    high, low = panel.loc[panel["cohort"].between(1, panel["step"].max()), "sequence"].unique()[:2]
    push = 50 * (panel["sequence"] == high) - 50 * (panel["sequence"] == low)
    panel["loglik"] += push * (panel["step"] >= panel["cohort"])
    plain, loss, unknown = (
        rank_examples(scores_of(panel.assign(**{name: sign * panel["loglik"]}), outcome=name)).table
        for name, sign in [("loglik", 1), ("loss", -1), ("mystery", -1)]
    )
    assert (plain["sequence"].iloc[0], plain["sequence"].iloc[-1]) == (high, low)
    pd.testing.assert_frame_equal(plain, loss.assign(effect=-loss["effect"], final_effect=-loss["final_effect"]))
    assert set(unknown["sequence"][:2]) == {high, low}


@QUICK
@given(st.lists(st.sampled_from([0.001, 0.01, 0.02, 0.3, 1, np.nan]), min_size=1, max_size=30))
def test_q_values_are_scipys(p):
    p, q = np.array(p), q_values(np.array(p))
    np.testing.assert_allclose(q[~np.isnan(p)], stats.false_discovery_control(p[~np.isnan(p)]))
    assert np.isnan(q[np.isnan(p)]).all()


@pytest.mark.parametrize("knows_lengths", [True, False])
def test_null_p_values_are_uniform_for_short_and_long_sequences(knows_lengths):
    world = World(ragged=True, cohorts=6, controls=500)
    tests = pd.concat(listing(world, np.random.default_rng(seed), knows_lengths) for seed in range(15))
    null = tests[~tests["memorised"]]
    assert stats.kstest(null["p_value"], "uniform").statistic < 0.02
    # Ranking raw changes would give 10% for the short half, and none for the long.
    null = null if knows_lengths else null[null.index >= 300]  # Only a history can stand in for a length.
    alarms = (null["p_value"] <= 0.05).groupby(null["length"] > 50).mean()
    assert alarms.between(*((0.035, 0.065) if knows_lengths else (0.01, 0.09))).all()


def test_the_list_is_long_and_mostly_true_with_lengths_skew_and_batches():
    lists = [listing(HARD, np.random.default_rng(seed)) for seed in range(100)]
    assert np.mean([1 - tests["memorised"][tests["q_value"] <= 0.1].mean() for tests in lists]) < 0.115
    assert pd.concat(lists).query("memorised")["q_value"].le(0.1).mean() > 0.7


def test_a_cohort_whose_controls_hardly_move_does_not_hide_another_cohorts_examples():
    rng = np.random.default_rng(0)
    panel, *_ = World(cohorts=2).draw(rng)
    scores, is_second = panel.outcomes["loglik"], panel.group == 1
    scores[:, 1] = scores[:, 0] + rng.standard_normal(len(scores))
    scores[:100:5, 1] += 8  # Two in each batch.
    scores[:, 2] = scores[:, 1] + 1e-3 * rng.standard_normal(len(scores))
    scores[is_second, 2] += rng.standard_normal(len(scores))[panel.cluster[is_second]]
    tests = judge_sequences(panel, "never_treated", "higher", None, final=False)
    assert (tests["q_value"][:100:5] <= 0.1).all()
    assert (tests["q_value"][:100] <= 0.1).sum() < 28


def test_scores_that_never_vary_list_nothing():
    panel = World().draw(np.random.default_rng(0))[0]
    panel.outcomes["loglik"][:] = 1
    assert (judge_sequences(panel, "never_treated", "higher", None, final=False)["p_value"].dropna() == 1).all()


@QUICK
@given(st.integers(0, 1000), st.integers(1, 60), st.sampled_from([1, 50, 100, 250]))
def test_auc_and_true_positives_equal_a_count_of_pairs(seed, members, others):
    rng = np.random.default_rng(seed)
    ours, theirs = rng.normal(1, 1, members).round(1), rng.normal(0, 1, others).round(1)
    matchup = Matchup(np.arange(members), ours, NonMembers(members + np.arange(others), theirs))
    measured = separation([matchup], np.arange(members + others))
    assert measured["auc"] == pytest.approx((np.sign(ours[:, None] - theirs).mean() + 1) / 2)
    allowed = [cut for cut in np.append(theirs, ours) if (theirs > cut).mean() <= 0.01]
    assert measured["tpr"] == pytest.approx(max((ours > cut).mean() for cut in allowed))


def test_membership_by_lag_is_blind_to_progress_and_skips_unscored_cells():
    panel, _, _, is_after = World(rows=400).draw(np.random.default_rng(0))
    panel.scored[2, :2] = False
    panel.outcomes["loglik"] += 100 * panel.steps + 2 * is_after
    panel.outcomes["loglik"] *= panel.scored[panel.group]
    measured = measure_membership(panel, "never_treated")
    by_lag = measured.by_lag.set_index(["score", "lag"])
    assert by_lag.loc[("loss", -1), "auc"] == pytest.approx(0.5, abs=0.035)
    assert by_lag.loc[("loss", 0), "auc"] == pytest.approx(stats.norm.cdf(1), abs=0.03)
    assert by_lag.loc[[("loss", 0), ("reference", 0)], "members"].tolist() == [1200, 800]
    assert measured.by_step.iloc[0][["step", "members", "exposed"]].tolist() == [0, 800, False]


def test_groups_are_held_against_their_own_controls():
    rng = np.random.default_rng(0)
    facts = pd.DataFrame({"sequence": range(1200), "cohort": np.repeat([1, 2, np.nan], 400)})
    facts["source"] = rng.choice(["code", "prose", "verse"], 1200, p=[0.5, 0.3, 0.2])
    panel = facts.merge(pd.DataFrame({"step": [0, 1, 2]}), how="cross")
    trend, effect = panel["source"].eq("prose") * 5, 1 + panel["source"].eq("verse")
    panel["loglik"] = trend * panel["step"] + effect * (panel["step"] >= panel["cohort"]) + rng.normal(0, 0.3, 3600)
    breakdown = break_down(scores_of(panel), facts.set_index("sequence")["source"])
    np.testing.assert_allclose(breakdown.table["effect"], [1, 1, 2] * 2, atol=0.15)
    alone = rotelab.estimate(panel[panel["source"] == "verse"]).aggregates
    alone = alone[(alone["aggregation"] == "instantaneous") & alone["level"].isna()]
    np.testing.assert_allclose(
        breakdown.table.loc[2, ["effect", "lower"]].astype(float), alone[["effect", "lower"]].iloc[0], atol=0.01
    )
    assert max(breakdown.p_values.values()) < 1e-6


def test_many_numbers_are_cut_into_quartiles_and_many_names_are_refused():
    sequences, trained = np.arange(41), np.ones(41, bool)
    group, names = number_groups(pd.Series(range(40), name="copies"), sequences, trained)
    assert names == ["0 to 9", "10 to 19", "20 to 29", "30 to 39"]
    assert group.tolist() == [*np.repeat(range(4), 10), -1]
    with pytest.raises(rotelab.InputError, match="url has 40 values"):
        number_groups(pd.Series(map(str, range(40)), name="url"), sequences, trained)


@pytest.mark.parametrize("case", [CASES[11], CASES[16]], ids=lambda case: case.name)
def test_intervals_cover(case):
    assert case.run(60)["coverage"].min() > 0.85
