import json
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from mock_wandb import MockWandb
from support import GOLDEN, SMALL_SAMPLE, wandb_records

import rotelab
from rotelab.cli.arguments import for_hydra
from rotelab.report.result import Result, load
from rotelab.storage.cache import read_json, write_json

PANEL = f"panel={GOLDEN / 'equal.csv'}"
STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run0"


@pytest.fixture(autouse=True)
def server(lab, monkeypatch):
    """Also leaves the figures out, since drawing is most of these jobs' time."""
    monkeypatch.setattr("rotelab.report.saving.draw_figures", lambda *_, **__: {})
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    with MockWandb() as mock:
        home = {name: str(lab.folder / "home") for name in ("HOME", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR")}
        for name, value in {"WANDB_BASE_URL": mock.url, "WANDB_API_KEY": "0" * 40, **home}.items():
            monkeypatch.setenv(name, value)
        yield mock


def test_a_moved_folder_is_synced_whole_and_a_group_that_shares_a_panel_is_compared(lab, server, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "inherited")
    sweep = lab.run("estimate", PANEL, "-m", "estimator=did,diff", "tracker=offline", "tracker.group=mine")
    assert len({path.name.rsplit("-", 1)[1] for path in sweep.out.glob("*/wandb/offline-run-*")}) == 2
    moved = Path(shutil.move(sweep.out, lab.folder / "elsewhere"))
    lab.run("sync", f"runs={moved}")
    assert [run["groupname"] for run in server.runs.values()] == ["mine", "mine"]
    assert "memorisation/instantaneous" in pd.DataFrame(server.streamed(next(iter(server.runs)), "wandb-history.jsonl"))
    assert (moved / "1" / "profile.parquet").read_bytes() in server.files.values()
    assert "was sent before" in lab.run("sync", f"runs={moved}").stdout and len(server.runs) == 2

    local = lab.run("compare", f"runs={moved}/*").table("correlations")
    (theirs := lab.folder / "compared" / "runs").mkdir(parents=True)
    remote = lab.run("compare", "group=mine", "tracker=online", f"out={theirs.parent}")
    pd.testing.assert_frame_equal(remote.table("correlations"), local)
    assert set(remote.table("differences")["baseline"]) == {"estimator.method=did"}
    assert not list(theirs.iterdir()) and not list(remote.out.glob(".*"))
    # The panel that the comparison used is the artifact that the runs wrote, and that their profiles name.
    (used,) = {name for _, name in server.used}
    assert server.artifacts[used]["type"] == "panel" and len(server.artifacts[used]["runs"]) == 1
    profiles = [entry for entry in server.artifacts.values() if entry["type"] == "profile"]
    assert [json.loads(entry["metadata"])["made_from"] for entry in profiles] == [used, used]

    server.streams.clear()  # The summaries that rotelab 0.1 sent name no artifacts.
    pd.testing.assert_frame_equal(lab.run("compare", "group=mine").table("correlations"), local)


@pytest.mark.parametrize("mode", ["disabled", "offline"])
def test_wandb_mode_forbids_every_upload(lab, server, monkeypatch, mode):
    monkeypatch.setenv("WANDB_MODE", mode)
    run = lab.run("estimate", PANEL, "tracker=online")
    assert (run.out / "wandb").exists() == (mode == "offline")
    assert "WANDB_MODE" in lab.refusal("sync", f"runs={run.out}") and "WANDB_MODE" in lab.refusal("workspace")
    assert server.requests == 0


def test_wandbs_variables_fill_what_the_line_leaves_unset_and_an_agents_run_attaches(lab, server, monkeypatch):
    variables = {"MODE": "online", "PROJECT": "theirs", "ENTITY": "lab", "TAGS": "a,b", "RUN_ID": "agents"}
    for name, value in (variables | {"SWEEP_ID": "swept"}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    before = dict(os.environ)
    lab.run("estimate", PANEL, "tracker=auto", "tracker.tags=[c]")
    sent = server.runs["agents"]
    assert (sent["project"], sent["entity"], sent["sweep"]) == ("theirs", "lab", "swept")
    assert sorted(sent["tags"]) == ["a", "b", "c"] and dict(os.environ) == before

    monkeypatch.delenv("WANDB_SWEEP_ID")
    requests = server.requests
    run = lab.run("estimate", PANEL, "tracker=offline", "tracker.project=rotelab")
    assert wandb_records(run.out)["run"][0]["project"] == "rotelab" and server.requests == requests


def test_stored_and_saved_folders_are_synced_rightly_and_privately(lab, server):
    runs, stored = lab.folder / "runs", load(STORED)
    training = {name: stored.tables[name] for name in ("order", "training", "checkpoints")}
    Result(tables=training, config=stored.config, assumptions="failed").save(runs / "train")
    Result(["secret"], config={"command": "count", "text": "secret"}, quoting=["report"]).save(runs / "count")
    for path in runs.glob("*/summary.json"):
        write_json(path, {key: value for key, value in read_json(path).items() if key != "files"})
    lab.run("sync", f"runs={runs}")
    assert not server.used and "checkpoints" in {entry["type"] for entry in server.artifacts.values()}
    assert "secret" not in repr([server.files, server.runs, server.streams])
    assert [server.summary(run).get("assumptions") for run in server.runs] == [None, "failed"]

    lab.run("sync", f"runs={stored.save(runs / 'profile')}")
    assert [server.artifacts[name]["type"] for _, name in server.used] == ["checkpoints"]


def test_losing_the_server_loses_no_result(lab, server):
    server.lost = True
    impatient = {"WANDB_FINISH_TIMEOUT": "1", "WANDB_HTTP_TIMEOUT": "1"}
    run = lab.shell("estimate", PANEL, "tracker=online", env=impatient)
    assert run.code == 0 and "rotelab sync" in run.stderr and len(run.table("profile")) == 36
    run = lab.shell("estimate", PANEL, "tracker=online", env={"WANDB_API_KEY": ""})
    assert run.code == 0 and "this job is offline" in run.stderr and len(run.table("profile")) == 36


def test_the_workspace_charts_the_keys_that_runs_log(toy, lab, server):
    lab.run("workspace")
    (view,) = server.views
    sections = {section["name"]: section["panels"] for section in view["section"]["panelBankConfig"]["sections"]}
    profile = toy.run("profile", *toy.settings, *SMALL_SAMPLE, "examples.by=cohort", "tracker=online")
    other = lab.run("estimate", f"panel={profile.out / 'panel.parquet'}", "estimator=diff")
    compared = rotelab.compare([profile.out, other.out]).save(lab.folder / "compared")
    lab.run("sync", f"runs={compared}")
    history = [row for run in server.runs for row in server.streamed(run, "wandb-history.jsonl")]
    summaries = {key: value for run in server.runs for key, value in server.summary(run).items()}

    unmeasured = ("min_k", "min_k_pp", "extractable/difference")
    for name in ("Memorisation", "Examples", "Membership", "Differences", "Training"):
        for panel in sections[name]:
            config = panel["config"]
            tables = re.findall(r"tables/\w+", json.dumps(config))
            keys = [*config.get("metrics", []), *tables]
            assert keys or config["mediaKeys"][0].removeprefix("figures/") in ("profile", "difference-map")
            for key in (key for key in keys if not key.endswith(unmeasured)):
                if "xAxis" in config:
                    assert any({key, config["xAxis"]} <= row.keys() for row in history), key
                else:
                    assert key in summaries, key
    assert summaries["tables/top_examples"]["nrows"] == 100 and summaries["tables/differences"]["nrows"] == 3


def test_the_sweeps_file_names_real_settings(lab):
    sweep = yaml.safe_load((Path(__file__).parents[2] / "docs" / "wandb-sweep.yaml").read_text())
    line = [f"{key}={choice['values'][0]}" for key, choice in sweep["parameters"].items()]
    assert "lr: 0.0003" in lab.run(*sweep["command"][2:4], *line, "--cfg", "job").stdout
    assert sweep["project"] == "rotelab"  # Under an agent, W&B ignores the job's own.
    assert for_hydra(["sampler.leads=None"], "profile") == ["sampler.leads=null"]
