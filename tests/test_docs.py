"""The manual's commands run, shrunken. Those that need a server or a cluster are only composed."""

import re
import shlex
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import GOLDEN, TINY, save_run, write_corpus

from rotelab.cli.catalog import COMMANDS
from rotelab.settings.presets import GROUP_SCHEMAS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ONLINE = re.compile(r"pythia|slurm|masked|licences|group=|rotelab (sync|workspace)")
SAMPLE = ["sampler.rows=20", "sampler.held_out=60", "estimator.outcome=loglik", "estimator.draws=20"]
PLANTED = ["corpus.planted=2", "corpus.copies=[1,2,8]"]
SHRINK = {
    **dict.fromkeys(["profile", "score", "plan"], SAMPLE),
    "train": [],
    "validate": [*SAMPLE, "repeats=1", "replica=false"],
    "influence": [*SAMPLE, "curvature_rows=8", "iterations=2"],
    "extract": [*PLANTED, "suffix=4", "contexts=[8]", "sampler.lengths=[12]", "sampler.rows=4"],
    "study": [*PLANTED, "pairs=2", "digits=2", "sampler.rows=20"],
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def shrunken(command, line):
    """The line's own settings come last, and so win. Launchers have their own tests."""
    if command not in SHRINK:
        return line
    small = [*TINY, "corpus.max_documents=20", *SHRINK[command]]
    if "model=hf" in line:
        small = [setting for setting in small if setting.startswith(("sampler.", "estimator."))]
    if any("lesci-size" in word for word in line):
        small.append("model=toy-xs,toy-s")
    if "experiment=carlini-laws" in line:
        small.append("others=[toy-s]")
    if any("lesci" in word for word in line):
        small += ["seed=0", "then_compare=false"]
    settings = {word.partition("=")[0]: word for word in [*small, *line, "hydra/launcher=basic"]}
    return list(settings.values())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_and_code_run(page, toy, lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    # Drawing is most of a tiny job's time, and the commands' own tests do it.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    lab.cache = toy.cache
    write_corpus(Path("my-texts"))
    save_run(Path("my-run"), [0, 10, 20, 30])
    np.save("rows.npy", np.random.default_rng(0).integers(2, 97, (150, 16)))
    pd.read_csv(GOLDEN / "equal.csv").rename(columns={"loglik": "logp"}).to_csv("scores.csv")
    for overlay in blocks(page, "yaml"):
        Path("mine/experiment").mkdir(parents=True)
        Path("mine/experiment/long.yaml").write_text(overlay)

    for typed in re.findall(r"^(?:\.venv/bin/)?(rotelab .*)", "".join(blocks(page, "sh")), re.MULTILINE):
        _, command, *line = shlex.split(typed, comments=True)
        if ONLINE.search(typed):
            line = [re.sub(r"range\(\d+\)", "0", word) for word in line if word != "-m"]
            assert f"command: {command}" in lab.run(command, *line, "--cfg", "job").stdout
        else:
            run = lab.run(command, *shrunken(command, line))
            assert any(run.out.rglob("report.html")) or not COMMANDS[command].is_job
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_names_every_setting():
    named = set(
        re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", (ROOT / "docs" / "reference.md").read_text("utf-8"))))
    )
    schemas = [*GROUP_SCHEMAS, *(entry.settings for entry in COMMANDS.values())]
    schemas += [field.type for schema in schemas for field in fields(schema) if is_dataclass(field.type)]
    keys = {field.name for schema in schemas for field in fields(schema) if not is_dataclass(field.type)}
    assert keys - named == {"command"}
