"""What a profile's sentences say, also at the edges."""

import re

import numpy as np
import pytest
from simulate import null_panel

from rotelab.profiling.analysis import analyse_panel
from rotelab.profiling.panel_files import read_panel
from rotelab.report.profile import describe_panel
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.directions import direction_of

NULL = null_panel(np.random.default_rng(1), 4, 40, 100)
PANEL = NULL.assign(loglik=NULL["loglik"] + 2.0 * (NULL["step"] >= NULL["cohort"]))
LOSS = PANEL.rename(columns={"loglik": "loss"}).eval("loss = -loss")


def describe(panel, **options):
    return describe_panel(analyse_panel(panel, EstimatorConfig(**options)))


@pytest.mark.parametrize(
    ("names", "direction"),
    [
        (["logp", "Log-Prob", "mean_token_accuracy", "neg_loss", "min_k_pp"], "higher"),
        (["loss", "eval_loss", "NLL", "negative log likelihood", "log_ppl", "rank"], "lower"),
        (["score", "reciprocal_rank", "loss_ratio", "inverse_perplexity", "neg"], None),
    ],
)
def test_directions_of_usual_names(names, direction):
    assert [direction_of(name) for name in names] == [direction] * len(names)


def test_a_loss_is_reported_as_its_log_likelihood_is(tmp_path):
    LOSS.to_csv(path := tmp_path / "p.csv")
    mapped = read_panel(path, EstimatorConfig(), {"loglik": "Loss"})
    results = [
        describe(LOSS),
        describe(LOSS.rename(columns={"loss": "score"}), outcome="score", direction="lower"),
        describe_panel(analyse_panel(mapped.table, mapped.estimator)),
    ]
    expected = describe(PANEL)
    for result in results:
        assert result.metrics["instantaneous/lower"] == pytest.approx(expected.metrics["instantaneous/lower"])
        assert "above zero in 4 of 4" in result.findings[1] and "is a fall in " in result.findings[1]
        np.testing.assert_allclose(result.cells["effect"], -expected.cells["effect"])


def test_an_unknown_direction_makes_no_claim_of_memorisation():
    result = describe(LOSS.rename(columns={"loss": "score"}), outcome="score")
    assert "emoris" not in " ".join(result.findings) and "estimator.direction" in result.notes[0]
    assert "is a change in score of -" in result.findings[1] and "below zero in 4" in result.findings[1]


def test_a_drift_with_no_effect_leads_with_the_failure(lab):
    NULL.assign(loglik=NULL["loglik"] + NULL["cohort"].notna() * NULL["step"] / 1500).to_csv(
        path := lab.folder / "p.csv"
    )
    run = lab.run("estimate", f"panel={path}")
    assert run.stdout.startswith("Assumptions failed") and run.summary["assumptions"] == "failed"
    assert run.table("diagnostics").set_index("test").loc["pretrend", "status"] == "failed"


def test_rounding_error_is_no_effect():
    parallel = NULL.assign(loglik=0.1 * (NULL["sequence"] % 10) + 0.0003 * NULL["step"])
    result = describe(parallel)
    assert (result.cells[["effect", "se"]] == 0).all(axis=None) and result.assumptions == "untested"
    assert "is 0 nats per token (no interval" in result.findings[1] and "above zero" not in result.findings[1]


def test_without_held_out_sequences_none_are_spoken_of():
    findings = " ".join(describe(PANEL.dropna(), control="never_treated").findings)
    assert "against the last cohort" in findings and not re.search("held-out|never-trained", findings)


def test_unequal_cohorts_are_weighed_alike_in_every_sentence():
    panel = PANEL[(PANEL["cohort"] != 2000) | (PANEL["sequence"] < 43)]
    panel = panel.assign(loglik=panel["loglik"] - 9 * (panel["cohort"] == 2000) * (panel["step"] >= 2000))
    analysis = analyse_panel(panel, EstimatorConfig())
    first = analysis.estimate.cells.query("step == cohort < 4000")["effect"]
    assert analysis.persistence.first == pytest.approx(np.average(first, weights=[40, 3, 40]))


def test_the_calibrated_band_stands_beside_that_of_r():
    result = describe(PANEL, inference="did")
    np.testing.assert_array_equal(result.calibrated_profile["upper"], describe(PANEL).cells["upper"])
    assert any("Under the calibrated band" in finding for finding in result.findings)


def test_a_custom_estimator_from_the_command_line(lab, monkeypatch):
    (lab.folder / "my_estimator.py").write_text(
        "import rotelab\n\n"
        "def scaled(panel, factor=1):\n"
        "    return rotelab.estimate(panel).cells.eval(f'effect = effect * {factor}')\n"
    )
    monkeypatch.syspath_prepend(lab.folder)
    PANEL.to_csv(path := lab.folder / "p.csv")
    line = ["estimate", f"panel={path}", "estimator=custom"]
    run = lab.run(*line, "estimator._target_=my_estimator.scaled", "+estimator.arguments.factor=3")
    np.testing.assert_allclose(run.table("profile")["effect"], 3 * describe(PANEL).cells["effect"])
    assert run.summary["provenance"]["estimate"]["method"] == "custom" and "estimator scaled" in run.sentences
    assert "cannot be imported" in lab.refusal(*line, "estimator._target_=my_estimator.misspelt")
