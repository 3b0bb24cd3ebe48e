"""The manual's commands run, shrunken. Those that need a server or a cluster are only composed."""

import re
import runpy
import shlex
import sys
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
ONLINE = re.compile(r"pythia|megatron|olmo|finetune|slurm|masked|licences|group=|rotelab (sync|workspace)")
SAMPLE = ["sampler.rows=20", "sampler.held_out=60", "estimator.outcome=loglik", "estimator.draws=20"]
PLANTED = ["corpus.planted=2", "corpus.copies=[1,2,8]"]
SHRINK = {
    **dict.fromkeys(["profile", "score", "plan"], SAMPLE),
    "train": [],
    "validate": [*SAMPLE, "repeats=1", "replica=false"],
    "influence": [*SAMPLE, "curvature_rows=8", "iterations=2"],
    "extract": [*PLANTED, "suffix=4", "contexts=[8]", "sampler.lengths=[12]", "sampler.rows=4"],
    "study": PLANTED,
}
STUDIES = {"counterfactual": ["pairs=2", "sampler.rows=20"], "canary": ["digits=2"], "relation": ["sampler.rows=20"]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def shrunken(command, line):
    """The line's own settings come last, and so win. Launchers have their own tests."""
    if command not in SHRINK:
        return line
    small = [*TINY, "corpus.max_documents=20", *SHRINK[command]]
    small += [setting for study, more in STUDIES.items() if f"experiment={study}" in line for setting in more]
    if "sampler=custom" in line:
        small = [setting for setting in small if not setting.startswith("sampler.")]
    if any(word.startswith(("model=hf", "model.path=", "run=")) for word in line):
        small = [setting for setting in small if setting.startswith(("sampler.", "estimator."))]
    if any("lesci-size" in word for word in line):
        small.append("model=toy-xs,toy-s")
    if "experiment=carlini-laws" in line:
        small.append("others=[toy-s]")
    if any("lesci" in word for word in line):
        small += ["seed=0", "then_compare=false"]
    settings = {word.partition("=")[0]: word for word in [*small, *line, "hydra/launcher=basic"]}
    return list(settings.values())


def commands(page):
    typed = re.findall(r"^(?:\.venv/bin/)?(rotelab .*)", "".join(blocks(page, "sh")).replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True)[1:] for line in typed]


@pytest.fixture
def here(toy, lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda *_: str(toy.cache))
    lab.cache = toy.cache
    return lab


def test_the_fine_tune_needs_three_lines_and_its_replay_agrees_with_its_record(here, pretrained):
    pretrained("EleutherAI/pythia-14m", "AutoConfig")
    page = ROOT / "docs" / "fine-tuning.md"
    script = "".join(blocks(page, "python"))
    assert sum("rotelab" in line for line in script.splitlines()) == 3
    small = script.replace("[::8]", "[::8][:100]").replace("max_length=48", "max_length=12")
    exec(small.replace("save_steps=25", "save_steps=4"), {})
    recorded, extracted, replayed = (here.run(*line) for line in commands(page))
    assert recorded.metrics["instantaneous/lower"] > 0
    assert {"overall", "held_out"} <= set(extracted.table("rates")["by"])
    assert replayed.metrics["instantaneous/effect"] == pytest.approx(recorded.metrics["instantaneous/effect"], abs=0.1)


def test_each_plug_in_is_short_and_runs(here, monkeypatch):
    page = ROOT / "docs" / "extending.md"
    assert all(len(code.splitlines()) < 30 for code in blocks(page, "python"))
    Path("mine.py").write_text("\n\n".join(blocks(page, "python")))
    # Other tests have a module of this name too, so neither it nor its folder may outlive this one.
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "mine", None)
    del sys.modules["mine"]
    outcome, estimator, sampler = (here.run(command, *shrunken(command, line)) for command, *line in commands(page))
    panel = outcome.table("panel")
    assert (panel["in_top"] >= panel["accuracy"]).all() and (panel["in_top"] > panel["accuracy"]).any()
    assert {"trimmed_did", "did"} <= set(estimator.table("validation")["estimator"])
    assert (sampler.table("panel")["sequence"] % 10 == 0).all()

    save_run(Path("my-trainer"), [0, 10, 20], name="iter_{:07}")
    rng = np.random.default_rng(0)
    np.save("my-trainer/tokens.npy", rng.integers(2, 97, (120, 16)))
    batches = rng.permutation(120)[:80].reshape(20, 4)
    Path("my-trainer/batches.jsonl").write_text("".join(f'{{"rows": {rows}}}\n' for rows in batches.tolist()))
    runpy.run_path("mine.py", run_name="__main__")
    panel = pd.read_parquet("outputs/my-trainer/panel.parquet")
    assert set(panel.query("cohort == 20")["sequence"]) == set(batches[10:].ravel())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem not in ("fine-tuning", "extending")], ids=lambda page: page.stem
)
def test_commands_and_code_run(page, here):
    lab = here
    write_corpus(Path("my-texts"))
    save_run(Path("my-run"), [0, 10, 20, 30])
    np.save("rows.npy", np.random.default_rng(0).integers(2, 97, (150, 16)))
    pd.read_csv(GOLDEN / "equal.csv").rename(columns={"loglik": "logp"}).to_csv("scores.csv")
    for overlay in blocks(page, "yaml"):
        Path("mine/experiment").mkdir(parents=True)
        Path("mine/experiment/long.yaml").write_text(overlay)

    for command, *line in commands(page):
        if ONLINE.search(" ".join(["rotelab", command, *line])):
            line = [re.sub(r"^([\w.]+=[^,[]+),.*", r"\1", word) for word in line if word != "-m"]
            line = [re.sub(r"range\(\d+\)", "0", word) for word in line]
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
