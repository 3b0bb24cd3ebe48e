import re

import numpy as np
import pandas as pd
import pytest
from support import SMALL_SAMPLE, wandb_records, whole_logits_scores
from transformers import AutoModelForCausalLM

import rotelab

# Runs the command line, failing if it imports torch or opens a network socket.
FRUGAL = """
import socket, sys
def watch(event, arguments):
    if event == "socket.getaddrinfo" or event == "socket.connect" and arguments[0].family != socket.AF_UNIX:
        raise SystemExit(f"network: {arguments}")
sys.addaudithook(watch)
from rotelab.cli.main import main
main()
assert "torch" not in sys.modules or "fresh" in sys.argv[-1]
from rotelab.report.forking import can_fork
assert not can_fork() or "matplotlib" not in sys.modules, "the figures were not drawn by the forked painter"
"""


@pytest.fixture(scope="module")
def profile(toy):
    return toy.run("profile", *toy.settings, *SMALL_SAMPLE[:2], "tracker=offline")


def test_the_panel_agrees_with_the_order_and_the_checkpoints(toy, profile):
    trained = toy.run("train", *toy.settings)
    panel, first_seen = profile.table("panel"), trained.table("order").groupby("sequence")["step"].min()
    update = panel["sequence"].map(first_seen)
    np.testing.assert_array_equal(panel["cohort"].astype(float), np.ceil(update / 10) * 10)
    np.testing.assert_array_equal(panel["batch"].astype(float), update)
    assert len(panel) == (4 * 30 + 60) * 5

    scored = panel.query("step == 20")
    model = AutoModelForCausalLM.from_pretrained(trained.out / "checkpoints" / "step20")
    expected = whole_logits_scores(model, np.load(trained.out / "rows.npy")[scored["sequence"]])
    np.testing.assert_allclose(scored[["loglik", "accuracy", "entropy"]], expected[:, [0, 1, 3]], atol=1e-4)
    pd.testing.assert_frame_equal(profile.table("profile"), rotelab.estimate(panel, outcome=None).cells)


def test_the_report_stands_alone(profile):
    page = (profile.out / "report.html").read_text()
    assert all(source.startswith("data:image/png") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert profile.summary["findings"][0] in page and profile.summary["findings"][0] in profile.stdout
    for name in ("profile", "instantaneous", "persistence", "residual", "placebos"):
        assert f'id="{name}"' in page
        assert (profile.out / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert profile.summary["provenance"]["corpus"]["source"] in page
    assert str(profile.out / "report.html") in profile.stdout


def test_wandb_holds_what_the_files_hold(profile):
    records = wandb_records(profile.out)
    run = records["run"][0]
    assert run["job_type"] == "profile"
    assert run["config"]["update"]["trainer.steps"] == 40
    history = pd.DataFrame([record["item"] for record in records["history"]])
    assert history["train/loss"].dropna().tolist() == profile.table("training")["loss"].tolist()
    expected = profile.table("aggregates").query("outcome == 'loglik' and aggregation == 'instantaneous'").dropna()
    np.testing.assert_allclose(
        history[["cohort", "memorisation/instantaneous"]].dropna(), expected[["level", "effect"]]
    )
    assert "figures/profile.path" in history
    assert {"panel", "profile", "aggregates", "report"} <= {artifact["type"] for artifact in records["artifact"]}
    assert records["exit"][0].get("exit_code", 0) == 0


def test_a_rerun_does_no_work_and_imports_no_torch(toy, profile):
    rerun = toy.shell("profile", *toy.settings, *SMALL_SAMPLE, "estimator=diff", python=["-c", FRUGAL])
    assert (rerun.code, rerun.stderr) == (0, "")
    assert rerun.metrics["work/updates"] == rerun.metrics["work/rows_scored"] == 0
    pd.testing.assert_frame_equal(rerun.table("panel"), profile.table("panel"))


def test_a_first_run_is_quiet_and_opens_no_connection(toy, lab):
    run = lab.shell(
        "profile", *toy.settings, *SMALL_SAMPLE, "tracker=offline", "tracker.name=fresh", python=["-c", FRUGAL]
    )
    assert (run.code, run.stderr) == (0, "")
    assert len(run.stdout.splitlines()) == 6 and run.stdout.startswith("Assumptions")


def test_a_bigger_sample_scores_only_its_new_rows(toy, lab):
    small, big = (lab.run("score", *toy.settings, *SMALL_SAMPLE, f"sampler.rows={rows}") for rows in (30, 35))
    assert 0 < big.metrics["work/rows_scored"] <= 4 * 5 * 5
    assert len(big.table("panel").merge(small.table("panel"))) == len(small.table("panel"))


def test_leads_skip_early_scores_and_keep_the_effects(toy, profile):
    short = toy.run("profile", *toy.settings, *SMALL_SAMPLE, "sampler.leads=0")
    assert len(short.table("panel")) == len(profile.table("panel")) - 30 * (1 + 2 + 3)
    expected = profile.table("profile").query("outcome == 'loglik' and step >= cohort")
    np.testing.assert_allclose(short.table("profile")[["effect", "se"]], expected[["effect", "se"]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["trainer.steps=100000"], "corpus is too small"),
        (["estimator=adjusted", "sampler.held_out=10"], "adjusted needs 20 controls"),
        (["estimator.outcome=loss"], "no column 'loss'"),
        (["sampler.held_out=0", "trainer.checkpoint_every=40"], "no controls"),
    ],
)
def test_a_doomed_run_is_refused_before_training(toy, lab, settings, message):
    assert message in lab.refusal("profile", *toy.settings, *settings)
    assert not list(lab.cache.glob("*/runs"))


def test_plan_counts_the_passes_without_training(toy, lab, profile):
    plan = lab.run("plan", *toy.settings, *SMALL_SAMPLE)
    assert plan.metrics["forward_passes"] == len(profile.table("panel"))
    assert plan.metrics["parameters"] == profile.metrics["parameters"]
    assert not list(lab.cache.glob("*/runs"))
