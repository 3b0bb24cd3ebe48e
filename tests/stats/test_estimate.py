import numpy as np
import pandas as pd
import pytest
from scipy import stats
from simulate import covers_zero, null_panel
from support import GOLDEN

import rotelab


@pytest.fixture
def panel():
    return pd.read_csv(GOLDEN / "uneven.csv")


def wide(panel):
    return panel.pivot(index="sequence", columns="step", values="loglik"), panel.groupby("sequence")["cohort"].first()


@pytest.mark.parametrize("method", ["did", "diff"])
def test_calibrated_cells_are_two_sample_tests(panel, method):
    values, cohort = wide(panel)
    for cell in (
        rotelab.estimate(panel, method=method, base_period="universal" if method == "did" else "varying", cluster=None)
        .cells.dropna()
        .itertuples()
    ):
        base = values.columns[values.columns < cell.cohort][-1]
        change = values[cell.step] - (method == "did") * values[base]
        treated, controls = change[cohort == cell.cohort], change[cohort.isna()]
        assert cell.effect == pytest.approx(treated.mean() - controls.mean())
        assert cell.effect / cell.se == pytest.approx(stats.ttest_ind(treated, controls, equal_var=False).statistic)


def test_instantaneous_and_residual_pick_their_cells(panel):
    result = rotelab.estimate(panel)
    sizes = wide(panel)[1].value_counts().sort_index()
    for name, chosen in {"instantaneous": "step == cohort", "residual": "step == 2000"}.items():
        rows, cells = result.aggregates.query(f"aggregation == {name!r}"), result.cells.query(chosen)
        np.testing.assert_allclose(rows.dropna()[["level", "effect", "se"]], cells[["cohort", "effect", "se"]])
        assert rows["effect"].iloc[-1] == pytest.approx(np.average(cells["effect"], weights=sizes))


@pytest.mark.parametrize(("noise", "lowest"), [("gaussian", 0.92), ("skewed-walk", 0.9), ("shocked-trained", 0.9)])
def test_band_covers_a_null_profile(noise, lowest):
    panels = (null_panel(np.random.default_rng(seed), 8, 40, 300, noise) for seed in range(200))
    covered = np.mean([covers_zero(rotelab.estimate(panel, draws=400).cells) for panel in panels])
    assert lowest <= covered <= 0.99


def test_band_narrows_when_cells_move_together():
    panel = null_panel(np.random.default_rng(0), 12, 100, 400)
    rng = np.random.default_rng(1)
    sloped = panel.assign(loglik=panel["loglik"] + rng.normal(0, 0.1, 1600)[panel["sequence"]] * panel["step"])
    widths = [rotelab.estimate(table).cells.eval("(upper - lower) / se").mean() for table in (panel, sloped)]
    assert widths[1] < 0.92 * widths[0]


@pytest.mark.parametrize("inference", ["calibrated", "did"])
def test_copies_within_a_cluster_add_no_precision(panel, inference):
    copies = pd.concat([panel.assign(sequence=panel["sequence"] * 10 + copy) for copy in range(10)])
    once, tenfold = (rotelab.estimate(table, inference=inference) for table in (panel, copies))
    np.testing.assert_allclose(tenfold.cells["se"], once.cells["se"])
    np.testing.assert_allclose(tenfold.aggregates["se"], once.aggregates["se"])


def test_a_cohort_of_one_batch_borrows_the_batch_effect_of_the_others():
    panel = null_panel(np.random.default_rng(0), 6, 100, 2000, "shocked")
    lone = panel[(panel["cohort"] != 3000) | (panel["batch"] == 20)]
    result = rotelab.estimate(lone)
    # A batch effect and ten sequences' noise, each of variance 1, at two steps.
    assert result.cells.query("cohort == 3000")["se"].mean() == pytest.approx(np.sqrt(2 * 1.1), rel=0.25)
    assert "single cluster (3000)" in result.notes[0]


def test_row_order_and_id_type_change_nothing(panel):
    expected = rotelab.estimate(panel, seed=3)
    shuffled = panel.sample(frac=1, random_state=0).assign(sequence=lambda t: t["sequence"].map("s{:04}".format))
    actual = rotelab.estimate(shuffled, seed=3)
    pd.testing.assert_frame_equal(actual.cells, expected.cells, check_exact=True)
    pd.testing.assert_frame_equal(actual.aggregates, expected.aggregates, check_exact=True)


@pytest.mark.parametrize("never", [0, np.inf, 5000])
def test_ways_to_write_never_trained(panel, never):
    pd.testing.assert_frame_equal(
        rotelab.estimate(panel.fillna({"cohort": never})).cells, rotelab.estimate(panel).cells
    )


def test_no_draws_no_band(panel):
    cells = rotelab.estimate(panel, draws=0).cells
    assert cells[["lower", "upper"]].isna().all(axis=None) and cells["se"].notna().all()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t, at: t[~at], "sequence 9 has no row at step 4"),
        (lambda t, at: pd.concat([t, t[at]]), "sequence 9 is repeated at step 4"),
        (lambda t, at: t.assign(step=t["step"].mask(at, 8)), "sequence 9 is repeated at step 8"),
        (lambda t, at: t.assign(loglik=t["loglik"].mask(at)), "sequence 9 at step 4: loglik is NaN"),
        (lambda t, at: t.assign(loglik=t["loglik"].mask(at, np.inf)), "sequence 9 at step 4: loglik is 'inf'"),
        (lambda t, at: t.assign(cohort=t["cohort"].mask(at, 1000)), "sequence 9 at step 4: its cohort differs"),
        (lambda t, at: t.assign(batch=t["batch"].mask(at, -5)), "sequence 9 at step 4: its batch differs"),
        (lambda t, at: t.drop(columns="loglik"), "no column 'loglik'"),
        (lambda t, at: t[t["cohort"] == 2], "no controls"),
        (lambda t, at: t[(t["cohort"] != 2) | (t["sequence"] == 9)], "cohort 2 has one sequence"),
    ],
)
def test_a_faulty_panel_is_refused_by_name(panel, damage, message):
    with pytest.raises(rotelab.InputError, match=message):
        rotelab.estimate(damage(panel, (panel["sequence"] == 9) & (panel["step"] == 4)))


def test_a_panel_with_leads_gives_the_cells_it_has_and_refuses_the_rest():
    full = pd.read_csv(GOLDEN / "equal.csv")
    short = full[~(full["step"] < full["cohort"] - 2000)]
    expected = rotelab.estimate(full).cells.query("step >= cohort - 1000")
    np.testing.assert_allclose(rotelab.estimate(short).cells[["effect", "se"]], expected[["effect", "se"]])
    with pytest.raises(rotelab.InputError, match="needs cohort 1000 at step 0"):
        rotelab.estimate(full[~(full["step"] < full["cohort"])])


def test_validation_sequences_are_never_pooled_with_untrained_ones(panel):
    outside = panel[panel["cohort"].isna()].assign(sequence=lambda t: -t["sequence"], loglik=lambda t: t["step"] * 0.1)
    both = pd.concat([panel.assign(validation=False), outside.assign(validation=True)])
    for control, alone in [("not_yet_treated", panel), ("never_treated", pd.concat([panel.dropna(), outside]))]:
        expected = rotelab.estimate(alone, control=control).cells
        pd.testing.assert_frame_equal(rotelab.estimate(both, control=control).cells, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "efficient", "control": "never_treated"},
        {"method": "efficient", "inference": "did"},
        {"method": "diff", "base_period": "universal"},
    ],
)
def test_options_that_do_not_combine_are_refused(panel, options):
    with pytest.raises(rotelab.InputError, match=options["method"]):
        rotelab.estimate(panel, **options)
