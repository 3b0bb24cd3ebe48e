"""What Hydra does around a job: launchers, plug-ins' arguments, and what reaches the terminal."""

import io
import re
import shutil
import sys

import numpy as np
import pytest
from rich.console import Console
from support import GOLDEN

from rotelab import progress
from rotelab.cli.arguments import for_hydra
from rotelab.report.result import Result, load
from rotelab.terminal import escape_output

PANEL = f"panel={GOLDEN / 'two.csv'}"
HOSTILE = "\x1b]0;title\x07\x1b[2J\r\x9b31m\u202e\nrotelab"
ESCAPED = r"\x1b]0;title\x07\x1b[2J\r\x9b31m\u202e"


def overlay(lab, name, text):
    path = lab.folder / "mine" / f"{name}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return ["--config-dir", str(lab.folder / "mine")]


def test_a_launcher_is_never_ignored(lab):
    assert "add -m" in lab.refusal("estimate", PANEL, "hydra/launcher=slurm")
    overlay(lab, "experiment/a", "# @package _global_\nseed: 1\n")
    mine = overlay(lab, "experiment/b", "# @package _global_\ndefaults:\n  - override /hydra/launcher: joblib\n")
    assert "add -m" in lab.refusal("estimate", PANEL, *mine, "experiment=b")
    assert "experiment=b sets Hydra's launcher" in lab.refusal("estimate", PANEL, *mine, "-m", "experiment=a,b")
    swept = ["-m", "experiment=lesci-size,lesci-order", "hydra/launcher=basic"]
    assert "sets Hydra's sweeper" in lab.refusal("profile", *swept)
    assert not list(lab.folder.glob("out*"))


def test_control_characters_are_printed_as_escapes(lab, monkeypatch):
    def run(config, job):
        print(config.panel)
        print(config.panel, file=sys.stderr)
        return Result([HOSTILE], [HOSTILE])

    missing = lab.refusal("estimate", f"panel={HOSTILE}.csv")
    panel = shutil.copy(GOLDEN / "two.csv", lab.folder / f"{HOSTILE}.csv")
    monkeypatch.setattr("rotelab.cli.commands.estimate", run)
    swept = lab.run("estimate", f"panel={panel}", "-m", f"out={lab.folder / HOSTILE}")
    for printed in (missing, swept.stdout, swept.stderr):
        assert ESCAPED in printed and not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", printed)
    assert swept.stdout.count(ESCAPED + r"\nrotelab") == 5  # Two on Hydra's line, a finding, a note and the report.


def test_a_progress_bar_is_drawn_with_its_text_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    monkeypatch.setattr(
        progress._bars.live, "console", Console(stderr=True, force_terminal=True, force_interactive=True, width=200)
    )
    monkeypatch.setattr(progress._bars, "disable", False)
    escape_output()
    with progress.progress(HOSTILE, 1):
        progress._bars.refresh()
    assert ESCAPED in terminal.getvalue() and "\x1b[2J" not in terminal.getvalue() and "\x1b[" in terminal.getvalue()


def test_new_path_settings_need_no_quotes():
    for key in ("run", "model.base", "baseline"):
        assert for_hydra([f"{key}=l'été [1]"], "profile")[-1:] == [f"{key}='l\\'été [1]'"]


PLUG_IN = """
import os, pathlib, signal
import rotelab

def scaled(panel, scale=1.0, label=None, preempt=False):
    if preempt and not (mark := pathlib.Path("preempted")).exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGUSR2)
    cells = rotelab.estimate(panel, draws=0).cells
    return cells[["cohort", "step", "se"]].assign(effect=scale * cells["effect"])
"""
CUSTOM = ["estimator=custom", "estimator._target_=my_scaling.scaled"]


@pytest.fixture
def plug_in(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("rotelab.report.saving.draw_figures", lambda *_, **__: {})
    (path := lab.folder / "my_scaling.py").write_text(PLUG_IN)
    yield path
    sys.modules.pop("my_scaling", None)


def effects(folder):
    return load(folder).cells.query("step >= cohort")["effect"].to_numpy()


def test_a_custom_groups_other_keys_are_its_arguments_and_all_else_stays_strict(lab, plug_in):
    line = [
        "estimate",
        PANEL,
        *CUSTOM,
        "-m",
        "+estimator.scale=1,3",
        "estimator.arguments.label=a",
        "estimator.draws=0",
    ]
    sweep = lab.run(*line, out := f"out={lab.folder / 'sweep'}").out
    np.testing.assert_allclose(effects(sweep / "1"), 3 * effects(sweep / "0"))
    estimator = load(sweep / "1").config["estimator"]
    assert estimator["arguments"] == {"scale": 3, "label": "a"} and estimator["draws"] == 0
    plug_in.write_text(PLUG_IN.replace("scale *", "scale +"))
    assert "estimator._target_ have changed" in lab.refusal(*line, out)

    mine = overlay(lab, "experiment/own", "# @package _global_\ndefaults:\n  - override /estimator: custom\n")
    assert "    scale: 2" in lab.run("estimate", *mine, "experiment=own", "estimator.scale=2", "--cfg", "job").stdout
    assert "'scael'" in lab.refusal("estimate", PANEL, *CUSTOM, "estimator.scael=2")
    assert "unknown key 'seeds.scale'" in lab.refusal("estimate", PANEL, *CUSTOM, "+seeds.scale=2")
    assert "unknown key 'estimator.scale'" in lab.refusal("estimate", PANEL, "+estimator.scale=2")


def test_a_launched_job_finds_its_plug_in_and_is_requeued(lab, plug_in):
    line = ["estimate", PANEL, *CUSTOM, "estimator.preempt=true", "-m", "hydra/launcher=submitit_local"]
    sweep = lab.shell(*line, env={"PYTHONSAFEPATH": "1"})  # Python itself then adds no folder to its path.
    assert sweep.code == 0 and (lab.folder / "preempted").exists(), sweep.stderr
    np.testing.assert_allclose(effects(sweep.out / "0"), effects(lab.run("estimate", PANEL).out))
