import numpy as np
import pandas as pd
import pytest
from simulate import null_panel

import rotelab
from rotelab.profiling.analysis import analyse_panel
from rotelab.profiling.validation import score_against_truth
from rotelab.report.diagnostics import describe_verdict
from rotelab.report.sensitivity import describe_sensitivity
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.checks import leak
from rotelab.stats.diagnostics import diagnose
from rotelab.stats.planning import Pilot
from rotelab.stats.truth import TwinPair


def with_effect(panel, size=2.0):
    return panel.assign(loglik=panel["loglik"] + size * (panel["step"] >= panel["cohort"]))


def diagnosis_of(panel, seed=0, **options):
    return diagnose(rotelab.estimate(panel, draws=0, seed=seed, **options))


def test_false_alarms_are_at_most_one_in_twenty_in_all():
    panels = (with_effect(null_panel(np.random.default_rng(seed), 6, 40, 400, "shocked")) for seed in range(150))
    diagnoses = list(map(diagnosis_of, panels, range(150), strict=True))
    p_values = pd.DataFrame([diagnosis.table.set_index("test")["p_value"] for diagnosis in diagnoses])
    alarms = (p_values.drop(columns="leak") < 0.05).mean()
    assert alarms.between(0.005, 0.1).all(), alarms
    assert np.mean([diagnosis.assumptions != "passed" for diagnosis in diagnoses]) <= 0.05 + 2 * 0.018  # Two errors.


@pytest.mark.parametrize(
    ("violation", "caught"),
    [
        (lambda t: 0.5 * (t["step"] == t["cohort"] - 1000), {"pretrend"}),
        (lambda t: t["cohort"].isna() * t["step"] / 5000, {"pretrend", "controls"}),
        (lambda t: (t["cohort"] == 3000) * 1.0, {"balance"}),
        (lambda t: (t["cohort"] == 1000) * 0.8, {"first_cohort"}),
    ],
)
def test_each_violation_is_caught(violation, caught):
    panel = with_effect(null_panel(np.random.default_rng(0), 10))
    diagnosis = diagnosis_of(panel.assign(loglik=panel["loglik"] + violation(panel)))
    assert set(diagnosis.failures) >= caught and diagnosis.assumptions == "failed"


def test_an_easier_first_cohort_is_caught_though_the_untrained_model_cannot_tell():
    panel = with_effect(null_panel(np.random.default_rng(0), 10, noise="from-scratch"), 0.1)
    assert diagnosis_of(panel).assumptions == "passed"
    easier = panel.assign(loglik=panel["loglik"] + 1.0 * (panel["cohort"] == 1000) * (panel["step"] > 0))
    assert list(diagnosis_of(easier).failures) == ["first_cohort"]


@pytest.mark.parametrize(("outcome", "sign"), [("loglik", 1), ("loss", -1), ("score", -1)])
def test_a_wrong_order_fails_the_assumptions_and_is_named(outcome, sign):
    rng = np.random.default_rng(0)
    panel = with_effect(null_panel(rng, 10, 60, 300), 1.0)
    stated = np.append(rng.permutation(np.repeat(np.arange(1, 11), 60)) * 1000, np.full(300, np.nan))
    panel = panel.assign(cohort=stated[panel["sequence"]], **{outcome: sign * panel["loglik"]})
    verdict = describe_verdict(diagnosis_of(panel, outcome=outcome))
    assert verdict.assumptions == "failed" and verdict.findings[0].startswith("Assumptions failed (order")
    assert "the order is probably wrong" in verdict.findings[1]


def test_a_panel_with_no_leads_is_untested():
    assert diagnosis_of(with_effect(null_panel(np.random.default_rng(0), 1))).assumptions == "untested"


def test_a_leak_is_told_from_text_that_repeats_itself():
    def p_value(seed, leaked):
        rng = np.random.default_rng(seed)
        passage = np.append(np.repeat(np.arange(60), 2), np.arange(60, 540))  # A fifth of the sequences are pairs.
        held_out = rng.permutation(600) < 200
        overlap = (np.bincount(passage, ~held_out)[passage] - ~held_out > 0) | (held_out & (rng.random(600) < leaked))
        return leak(overlap[~held_out] * 1.0, overlap[held_out] * 1.0, seed).p

    assert np.mean([p_value(seed, 0) < 0.05 for seed in range(200)]) <= 0.05
    assert p_value(0, 0.3) < 0.001


def test_the_breakdown_drift_erases_each_effect_and_the_most_fragile_comes_first():
    panel = with_effect(null_panel(np.random.default_rng(0), 6))
    diagnosis = analyse_panel(panel, EstimatorConfig()).diagnosis
    for name, aggregation in {"instantaneous": "instantaneous", "persistent": "simple", "residual": "residual"}.items():
        drift = diagnosis.sensitivity[name].breakdown
        undone = panel.assign(loglik=panel["loglik"] - drift * panel["cohort"].notna() * panel["step"] / 1000)
        row = rotelab.estimate(undone).aggregates.query(f"aggregation == {aggregation!r}").iloc[-1]
        assert row["effect"] / row["se"] == pytest.approx(1.96, abs=0.01)
    sentence = describe_sensitivity(diagnosis, "").findings[0]
    assert sentence.index("residual") < sentence.index("persistent") < sentence.index("instantaneous")


@pytest.mark.parametrize("noise", ["gaussian", "shocked-trained"])
@pytest.mark.parametrize("control", ["never_treated", "not_yet_treated"])
def test_the_planner_predicts_a_bigger_samples_error(noise, control):
    pilot, full = (null_panel(np.random.default_rng(rows), 20, rows, 5 * rows, noise) for rows in (40, 400))
    observed = rotelab.estimate(full, control=control).cells.query("step == cohort")["se"].median()
    predicted = Pilot(rotelab.estimate(pilot, control=control)).standard_error(400, 2000)
    assert predicted == pytest.approx(observed, rel=0.15)


def test_the_planned_sample_has_the_power_asked_for():
    rows, held_out = Pilot(rotelab.estimate(null_panel(np.random.default_rng(0), 20, 50, 500))).sample_for(0.5, 0.8)
    found = []
    for seed in range(10):
        cells = rotelab.estimate(null_panel(np.random.default_rng(seed), 20, rows, held_out)).cells
        found.append((cells.query("step == cohort")["lower"] + 0.5 > 0).mean())
    assert np.mean(found) == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("symmetric", [True, False])
def test_a_planted_truth_is_recovered_through_drift_and_noise(symmetric):
    steps, pairs = np.arange(5), {}
    for repeat in range(8):
        rng = np.random.default_rng(repeat)
        slots = pd.DataFrame({"sequence": range(400), "reserve": range(400, 800), "cohort": np.repeat(steps[1:], 100)})
        shared = rng.normal(size=(1400, 5)) + 3 * rng.normal(size=(1400, 1))
        run, twin = (shared + rng.normal(size=5) + rng.normal(size=shared.shape) for _ in range(2))
        run[:400] += (effect := 0.7 * (steps >= slots[["cohort"]].to_numpy()))
        twin[400:800] += effect
        pair = pairs[repeat] = TwinPair(
            slots.assign(batch=slots.index // 2), np.arange(800, 1400), *map(pd.DataFrame, (run, twin)), symmetric
        )
        assert pair.truth().query("step >= cohort")["effect"].mean() == pytest.approx(0.7, abs=0.25)
    validation = score_against_truth(pairs, EstimatorConfig(draws=200), "loglik")
    did = validation.scores.set_index("estimator").loc["did"]
    assert abs(did["bias"]) < 3 * did["bias_se"] and 0.9 <= did["paired_coverage"] <= 0.99
    assert did["relative_bias"] == pytest.approx(did["bias"] / 0.7, rel=0.15)
    printed = rotelab.estimate(pairs[0].panels("loglik")[0], draws=200).cells.query("step >= cohort")
    scored = validation.errors.query("estimator == 'did' and step >= cohort")
    np.testing.assert_array_equal(scored.query("repeat == 0 and panel == 0")["upper"], printed["upper"])
    assert did["coverage"] == scored.eval("lower <= truth <= upper").mean()
    assert did["rmse"] == pytest.approx(2 * np.sqrt(1 / 100 + 1 / 600), rel=0.2)
