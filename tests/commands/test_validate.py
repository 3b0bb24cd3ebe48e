import numpy as np
import pytest

SAMPLE = ["sampler.rows=20", "sampler.held_out=60"]


def test_validate_finds_an_effect_only_after_training_and_its_repeats_can_be_spread(toy):
    part = toy.run("validate", *toy.settings, *SAMPLE, "repeat=1")
    run = toy.run("validate", *toy.settings, *SAMPLE, "repeats=2")
    assert "equals its run bit for bit" in run.sentences
    errors = run.table("errors")
    np.testing.assert_array_equal(errors.query("repeat == 1")["effect"], part.table("errors")["effect"])

    truth = run.table("truth")
    assert list(truth) == ["outcome", "cohort", "step", "effect", "se", "lower", "upper"] and len(truth) == 16
    placebos = truth.query("step < cohort")
    first = truth.query("step == cohort")
    assert first["effect"].sum() > 3 * np.linalg.norm(first["se"])
    assert ((placebos["lower"] < 0) & (placebos["upper"] > 0)).all()
    scores = run.table("validation").set_index("estimator")
    assert list(scores.index) == ["did", "did-not-yet", "diff", "efficient", "adjusted"]
    treated = errors.query("estimator == 'did' and step >= cohort")
    assert np.isclose(scores.loc["did", "bias"], (treated["effect"] - treated["truth"]).mean())


def test_influence_is_set_beside_the_twin(toy):
    run = toy.run("influence", *toy.settings, *SAMPLE, "curvature_rows=16", "iterations=5", "together=40")
    table = run.table("influence")
    assert len(table) == 80 and table["influence"].mean() > 0 and table["twin"].mean() > 0
    assert run.metrics["residual/influence"] == pytest.approx(table["influence"].mean())


def test_plan_sizes_a_sample_from_a_pilot(toy):
    pilot = toy.run("score", *toy.settings, *SAMPLE).out / "panel.parquet"
    plan = toy.run("plan", *toy.settings, f"pilot={pilot}", "effect=0.08")
    assert f"sampler.rows={plan.metrics['needed/rows']} " in plan.stdout
    assert 0.08 / 8 < plan.metrics["needed/se"] < 0.08 / 3


def test_a_custom_estimator_is_scored_beside_ours(toy, lab, monkeypatch):
    (lab.folder / "my_shift.py").write_text(
        "import rotelab\n\ndef shifted(panel):\n"
        "    return rotelab.estimate(panel, draws=0).cells.eval('effect = effect + 1')\n"
    )
    monkeypatch.syspath_prepend(lab.folder)
    line = ["repeat=1", "estimator=custom", "estimator._target_=my_shift.shifted"]
    run = toy.run("validate", *toy.settings, *SAMPLE, *line)
    scores = run.table("validation").set_index("estimator")
    assert scores.loc["shifted", "bias"] == pytest.approx(scores.loc["did", "bias"] + 1)
    assert scores.loc["shifted", "band_coverage"] == 0 and run.table("diagnostics")["leak"].notna().all()
