"""The tutorial runs as it is written, the manual's other commands run shrunken, and its references match the code."""

import inspect
import re
import runpy
import shlex
import sys
import tomllib
from dataclasses import fields, is_dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import GOLDEN, TINY, save_run, write_corpus

import rotelab
from rotelab import toolkit
from rotelab.cli.catalog import COMMANDS
from rotelab.settings.presets import GROUP_SCHEMAS

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
NEEDS_A_SERVER = r"pythia|megatron|olmo|finetune|slurm|masked|licences|group=|rotelab (sync|workspace)"
RUN_BY_OTHER_TESTS = r"run=record|experiment=(violation|counterfactual|canary|relation)"
ONLY_COMPOSED = re.compile(f"{NEEDS_A_SERVER}|{RUN_BY_OTHER_TESTS}")
SAMPLE = ["sampler.rows=20", "sampler.held_out=60", "estimator.outcome=loglik", "estimator.draws=20"]
PLANTED = ["corpus.planted=2", "corpus.copies=[1,2,8]"]
SHRINK = {
    **dict.fromkeys(["profile", "score", "plan"], SAMPLE),
    "train": [],
    "validate": [*SAMPLE, "repeats=1", "replica=false"],
    "influence": [*SAMPLE, "curvature_rows=8", "iterations=2"],
    "extract": [*PLANTED, "suffix=4", "contexts=[8]", "sampler.lengths=[12]", "sampler.rows=4"],
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def shrunken(command, line):
    """The line's own settings come last, and so win. Launchers have their own tests."""
    if command not in SHRINK:
        return line
    small = [*TINY, "corpus.max_documents=20", *SHRINK[command]]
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


def test_the_tutorial_reaches_its_conclusions_and_a_replay_agrees_with_its_record(here, pretrained):
    pretrained("EleutherAI/pythia-14m", "AutoConfig")
    tutorial, fine_tuning, script = DOCS / "tutorial.md", DOCS / "fine-tuning.md", DOCS / "tutorial.py"
    excerpt, *reading = blocks(tutorial, "python")
    added, saving = blocks(fine_tuning, "python")
    written = script.read_text(encoding="utf-8").splitlines()
    assert set(excerpt.splitlines()) <= set(written)
    shown = {line.partition("  #")[0].replace("0.1", "1 / 3") for line in added.splitlines() if line}
    assert shown == {line for line in written[1:] if "rotelab" in line}

    names = runpy.run_path(str(script))
    for line in commands(tutorial):
        here.run(*line)
    exec("".join(reading), names)
    profile, cells, groups, examples = (names[name] for name in ("profile", "cells", "groups", "examples"))

    assert profile.assumptions == "passed"
    jumps = np.diag(cells)
    assert jumps == pytest.approx(1.7, abs=0.5)
    assert np.abs(np.tril(cells, -1)).max() < 0.5
    assert cells[140].to_numpy()[:-1] / jumps[:-1] == pytest.approx(0.5, abs=0.2)
    assert groups["effect"].to_dict() == {"password": pytest.approx(3.6, abs=0.6), "status": pytest.approx(0, abs=0.05)}
    assert len(names["listed"]) > 380 and names["listed"]["is_password"].mean() > 0.9
    decode = names["run"].tokenizer.decode
    repeated = set(examples.set_index("text")["sequence"][[decode(ids) for ids in names["repeated"]["input_ids"]]])
    assert len(repeated) == 5 and set(examples.nlargest(5, "final_effect")["sequence"]) == repeated
    assert repeated <= set(names["listed"]["sequence"])
    tries = names["tries"]
    assert tries.query("not is_password")["extractable"].all()
    assert set(tries.query("is_password and extractable")["sequence"]) == repeated

    exec(saving, names)
    *_, replay = commands(fine_tuning)
    replayed = here.run(*replay, *SAMPLE).table("panel").dropna(subset="cohort").drop_duplicates("sequence")
    texts = [decode(ids) for ids in names["train"][replayed["sequence"].tolist()]["input_ids"]]
    assert len(texts) == 80
    assert examples.set_index("text")["cohort"][texts].tolist() == replayed["cohort"].tolist()


def test_each_plug_in_is_short_and_runs(here, monkeypatch):
    page = DOCS / "extending.md"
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
    "page",
    [page for page in PAGES if page.stem not in ("tutorial", "fine-tuning", "extending")],
    ids=lambda page: page.stem,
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
        if ONLY_COMPOSED.search(" ".join(["rotelab", command, *line])):
            line = [re.sub(r"^([\w.]+=[^,[]+),.*", r"\1", word) for word in line if word != "-m"]
            line = [re.sub(r"range\(\d+\)", "0", word) for word in line]
            assert f"command: {command}" in lab.run(command, *line, "--cfg", "job").stdout
        else:
            run = lab.run(command, *shrunken(command, line))
            assert any(run.out.rglob("report.html")) or not COMMANDS[command].is_job
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_names_every_setting():
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", (DOCS / "reference.md").read_text("utf-8")))))
    schemas = [*GROUP_SCHEMAS, *(entry.settings for entry in COMMANDS.values())]
    schemas += [field.type for schema in schemas for field in fields(schema) if is_dataclass(field.type)]
    keys = {field.name for schema in schemas for field in fields(schema) if not is_dataclass(field.type)}
    assert keys - named == {"command"}


def signature_of(name):
    """As the reference writes it: with no `self` or types, and `...` for a default that is made on each call."""
    home = rotelab if name.partition(".")[0] in rotelab.__all__ else toolkit
    parameters = inspect.signature(reduce(getattr, name.split("."), home)).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    return str(inspect.Signature(bare)).replace("<factory>", "...").replace("'", '"')


def test_the_python_reference_gives_every_public_name_and_its_signature():
    text = (DOCS / "python.md").read_text(encoding="utf-8")
    shown = dict(re.findall(r"^\| `([\w.]+)(\(.*?\))` \|", text, re.MULTILINE))
    assert shown == {name: signature_of(name) for name in shown}
    never_called = {"FIT_COLUMNS", "InputError", "Result", "SuffixIndex", "TrainingRun", "style"}
    assert {*rotelab.__all__, *toolkit.__all__} - set(shown) == never_called
    assert all(f"`{name}" in text for name in never_called)


def test_the_changelog_leads_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.MULTILINE)[0] == version
