"""Custom and adjusted estimators, panels with gaps, and memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from simulate import null_panel

import rotelab
from rotelab.stats import moments
from rotelab.stats.contrasts import without_pools
from rotelab.stats.estimate import estimate
from rotelab.stats.inference import infer

PANEL = null_panel(np.random.default_rng(0), 5, 30, 100, "from-scratch")
PANEL["loglik"] += PANEL["step"] >= PANEL["cohort"]


def plain_did(panel, outcome):
    wide = panel.pivot(index="sequence", columns="step", values=outcome)
    cohorts, rows = panel.groupby("sequence")["cohort"].first(), []
    for cohort in cohorts.dropna().unique():
        for step in wide.columns[wide.columns >= cohort]:
            change = wide[step] - wide[cohort - 1000]
            treated, controls = change[cohorts == cohort], change[cohorts.isna()]
            rows.append((cohort, step, treated.mean() - controls.mean(), np.hypot(treated.sem(), controls.sem())))
    return pd.DataFrame(rows, columns=["cohort", "step", "effect", "se"])


def test_a_custom_did_has_our_effects_and_intervals_that_hold_ours():
    panel = PANEL.fillna(0).sample(frac=1, random_state=0)
    custom, ours = estimate(panel, method=plain_did), estimate(panel)
    np.testing.assert_allclose(custom.cells[["effect", "se"]], ours.cells.query("step >= cohort")[["effect", "se"]])
    both = custom.aggregates.merge(ours.aggregates, on=["aggregation", "level"])
    assert len(both) == len(custom.aggregates)
    np.testing.assert_allclose(both["effect_x"], both["effect_y"])
    assert (both["se_x"] >= both["se_y"] - 1e-12).all()
    means = both[both["level"].isna()]
    assert (means["lower_x"] < means["lower_y"]).all() and (means["upper_x"] > means["upper_y"]).all()


def test_a_custom_estimator_sees_one_outcome_and_one_pool():
    outside = PANEL[PANEL["cohort"].isna()].assign(sequence=lambda t: -t["sequence"], validation=True)
    panel, seen = pd.concat([PANEL.assign(validation=False), outside]).assign(rank=1.0), []
    estimate(panel, None, lambda table: seen.append(table) or plain_did(table, "loglik"))
    assert len(seen) == 1 and "rank" not in seen[0] and "unigram" in seen[0]
    assert seen[0]["validation"].equals(seen[0]["cohort"].isna())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t: t.to_numpy(), "must return a DataFrame .* not a ndarray"),
        (lambda t: t.drop(columns="se"), "it has cohort, step, effect"),
        (lambda t: pd.concat([t, t.tail(1)]), "cohort 5000 at step 5000: it comes twice"),
        (lambda t: t.assign(effect=np.nan), "its effect is not a finite number"),
        (lambda t: t.assign(se=-1), "its se must be at least 0"),
        (lambda t: t.assign(step=t["step"] + 1), "no such step"),
        (lambda t: t.assign(cohort=t["cohort"] / 1000), "no such cohort"),
        (lambda t: t.assign(effect="big"), "all of them numbers"),
        (lambda t: t.head(0), "no cell"),
    ],
)
def test_a_faulty_table_is_refused_by_cause(damage, message):
    table = estimate(PANEL, draws=0).cells[["cohort", "step", "effect", "se"]]
    with pytest.raises(rotelab.InputError, match=message):
        estimate(PANEL, method=lambda panel: damage(table))


def test_adjusted_is_unbiased_and_precise_with_few_controls():
    effects = []
    for seed in range(60):
        panel = null_panel(np.random.default_rng(seed), 2, 40, 40, "from-scratch")
        panel["loglik"] += panel["step"] >= panel["cohort"]
        effects.append([estimate(panel, method=method, draws=0).cells["effect"][0] for method in ("did", "adjusted")])
    did, adjusted = np.transpose(effects)
    assert abs(adjusted.mean() - 1) < 3 * adjusted.std() / np.sqrt(60) and adjusted.std() < 0.6 * did.std()


def test_adjusted_passes_an_effect_on_whole_and_names_what_it_lacks():
    moved = PANEL.assign(loglik=PANEL["loglik"] + 3 * (PANEL["step"] >= PANEL["cohort"]))
    before, after = (estimate(table, method="adjusted").cells for table in (PANEL, moved))
    np.testing.assert_allclose(after["effect"] - before["effect"], 3 * (before["step"] >= before["cohort"]), atol=1e-9)
    with pytest.raises(rotelab.InputError, match="adjusted needs covariates"):
        estimate(PANEL.drop(columns="unigram"), method="adjusted")
    with pytest.raises(rotelab.InputError, match="its loglik differs from the one at its other steps"):
        estimate(PANEL, method="adjusted", covariates="loglik")


def test_a_panel_with_gaps_pools_the_controls_that_were_scored_and_counts_its_cells():
    gaps = PANEL[
        ~((PANEL["cohort"] == 1000) & (PANEL["step"] == 3000) | (PANEL["cohort"] == 5000) & (PANEL["step"] < 2000))
    ]
    result = estimate(gaps, control="not_yet_treated")
    assert result.cells.query("cohort == 1000")["step"].tolist() == [1000, 2000, 4000, 5000]
    wide, cohort = (
        PANEL.pivot(index="sequence", columns="step", values="loglik"),
        PANEL.groupby("sequence")["cohort"].first(),
    )
    change = wide[2000] - wide[1000]
    expected = change[cohort == 2000].mean() - change[~cohort.isin([1000, 2000, 5000])].mean()
    assert result.cells.query("cohort == step == 2000")["effect"].item() == pytest.approx(expected)
    counts = result.aggregates.query("level.isna()").set_index("aggregation")[["cells", "possible_cells"]]
    assert counts.loc["simple"].tolist() == [14, 15] and counts.loc["residual"].tolist() == [5, 5]


@pytest.mark.parametrize("options", [{}, {"inference": "did"}, {"method": "efficient"}])
def test_working_in_small_parts_changes_no_number(monkeypatch, options):
    panel = null_panel(np.random.default_rng(0), 4, 20, 40, "shocked").assign(batch=lambda t: t["batch"] % 33)
    whole = estimate(panel, draws=300, **options)
    monkeypatch.setattr(moments, "MOST_VALUES", 500)
    parts = estimate(panel, draws=300, **options)
    pd.testing.assert_frame_equal(parts.cells, whole.cells, atol=1e-5)
    pd.testing.assert_frame_equal(parts.aggregates, whole.aggregates, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"inference": "did"}, {"method": "efficient"}, {"base_period": "universal"}])
def test_pools_give_what_a_weight_for_each_group_does(options):
    panel = null_panel(np.random.default_rng(0), 6, 20, 30, "skewed-walk").query("sequence % 7 != 0")
    result = estimate(panel.assign(batch=panel["sequence"] // 3), control="not_yet_treated", **options)
    written_out = infer(result.panel, without_pools(result.panel, result.layout), "loglik", result.settings)
    assert written_out.cells.weights.nnz > result.layout.weights.nnz
    for table, expected in zip((result.cells, result.aggregates), written_out.tables("loglik"), strict=True):
        pd.testing.assert_frame_equal(table, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("cohorts", "options"),
    [
        (150, {"draws": 20}),
        (100, {"draws": 20, "inference": "did", "control": "not_yet_treated"}),
        (25, {"draws": 10_000, "inference": "did"}),
    ],
)
def test_memory_grows_only_with_the_output(monkeypatch, cohorts, options):
    monkeypatch.setattr(moments, "MOST_VALUES", 1 << 18)
    panel = null_panel(np.random.default_rng(0), cohorts, 2, 60)
    tracemalloc.start()
    cells = len(estimate(panel, **options).cells)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1600 * cells + 9e6
