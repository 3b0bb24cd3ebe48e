import shutil

import numpy as np
import pandas as pd
import pytest
from support import GOLDEN, wandb_records

import rotelab
from rotelab.cli.catalog import COMMANDS

PANEL = f"panel={GOLDEN / 'equal.csv'}"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_settings(lab, command):
    shown = lab.run(command, "--help").stdout
    assert f"  rotelab {command}" in shown and "seed: 0" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["profile", "sed=1"], "unknown key 'sed'. Did you mean 'seed'?"),
        (["profile", "+sed=1"], "unknown key 'sed'"),
        (["profile", "++trainer.step=1"], "Did you mean 'trainer.steps'?"),
        (["profile", "model=toy-z"], "model=toy-z does not exist. Choose from"),
        (["profile", "trainer.steps=many"], "trainer.steps: Value 'many'"),
        (["profile", "trainer.steps=0"], "trainer.steps must be at least 1"),
        (["profile", "model.heads=5"], "multiple of 8 times model.heads"),
        (["profile", "estimator.control=never"], "control must be one of"),
        (["profile", "seed=1,2"], "add -m"),
        (["profile", "-m", "seed=1,2", "--cfg", "job"], "leave out -m"),
        (["profile", "seed"], "key=value"),
        (["profile", "corpus=files"], "needs corpus.path="),
        (["profile", "model=pythia", "model.size=71m"], "model.size must be one of"),
        (["estimate"], "needs panel=FILE"),
        (["profle"], "is not a command"),
    ],
)
def test_a_bad_line_gets_one_clear_line_and_leaves_nothing(lab, arguments, message):
    assert message in lab.refusal(*arguments)
    assert not list(lab.folder.iterdir())


def test_estimate_gives_what_python_gives(lab):
    run = lab.run("estimate", PANEL, "estimator.control=not_yet_treated", "seed=4")
    expected = rotelab.estimate(pd.read_csv(GOLDEN / "equal.csv"), control="not_yet_treated", seed=4)
    pd.testing.assert_frame_equal(run.table("profile"), expected.cells)
    pd.testing.assert_frame_equal(run.table("aggregates"), expected.aggregates)


def test_a_sweep_is_a_group_of_runs_and_a_failed_job_is_marked(lab):
    holed = lab.folder / "holed.csv"
    pd.read_csv(GOLDEN / "equal.csv").drop(index=9).to_csv(holed, index=False)
    sweep = lab.attempt("estimate", f"panel={holed},{GOLDEN / 'equal.csv'}", "-m", "tracker=offline")
    assert sweep.code == 1 and "sequence 2 has no row at step 2000" in sweep.stderr
    assert (sweep.out / "1" / "profile.parquet").exists()
    failed, finished = (wandb_records(sweep.out / job) for job in "01")
    assert [records["exit"][0].get("exit_code", 0) for records in (failed, finished)] == [1, 0]
    assert failed["run"][0]["run_group"] == finished["run"][0]["run_group"]
    assert failed["run"][0]["run_id"] != finished["run"][0]["run_id"]
    assert failed["run"][0]["config"]["update"]["panel"] == str(holed)


def test_odd_paths_need_no_quotes_and_results_are_never_overwritten(lab):
    panel = shutil.copy(GOLDEN / "two.csv", lab.folder / "l'été [1], ${x} <b>.csv")
    run = lab.run("estimate", f"panel={panel}", f"out={lab.folder}/résultats (2), new")
    page = (run.out / "report.html").read_text()
    assert "&lt;b&gt;.csv" in page and "<b>" not in page
    assert "already holds results" in lab.attempt("estimate", PANEL, f"out={run.out}").stderr
    assert (run.out / "report.html").read_text() == page


def test_published_statistics_are_read_with_their_sign_and_cohorts(lab):
    sequence = np.concatenate([-100 - np.arange(30), np.arange(60) * 51_200])  # Row 1,024,000 opens cohort 2000.
    table = pd.DataFrame({"seq_idx": sequence}).merge(pd.DataFrame({"step": [0, 1000, 2000, 3000]}), how="cross")
    seen = table["seq_idx"].between(0, table["step"] * 1024 - 1)
    table["sup_seq"] = 3 - 0.5 * seen + np.random.default_rng(0).normal(0, 0.001, len(table))
    table.to_parquet(lab.folder / "70m.parquet")
    run = lab.run("estimate", f"panel={lab.folder / '70m.parquet'}", "last_step=2000")
    for name in ("profile", "second_profile"):
        cells = run.table(name)
        np.testing.assert_allclose(cells["effect"], 0.5 * (cells["step"] >= cells["cohort"]), atol=0.002)
        assert cells["step"].max() == 2000
    assert run.summary["provenance"]["estimate"]["controls"] == "validation sequences"


def test_the_cache_command_loads_no_pandas(lab):
    program = "import sys\nfrom rotelab.cli.main import main\nmain()\nassert 'pandas' not in sys.modules"
    run = lab.shell("cache", python=["-c", program])
    assert (run.code, run.stderr) == (0, "")
