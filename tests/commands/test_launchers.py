"""What Hydra does around a job: launchers, plug-ins' arguments, and what reaches the terminal."""

import io
import re
import shutil
import sys

from rich.console import Console
from support import GOLDEN

from rotelab import progress
from rotelab.cli.arguments import for_hydra
from rotelab.report.result import Result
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
    monkeypatch.setattr("rotelab.cli.estimate.run", run)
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
        assert for_hydra([f"{key}=l'été [1]"], "profile") == [f"{key}='l\\'été [1]'"]
