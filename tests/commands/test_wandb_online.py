import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from mock_wandb import MockWandb
from support import GOLDEN

from rotelab.cli.arguments import for_hydra

PANEL = f"panel={GOLDEN / 'equal.csv'}"


@pytest.fixture
def server(lab):
    with MockWandb() as mock:
        home = {name: str(lab.folder / "home") for name in ("HOME", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR")}
        lab.online = lambda *line, **env: lab.shell(
            *line, env={"WANDB_BASE_URL": mock.url, "WANDB_API_KEY": "0" * 40, **home, **env}
        )
        yield mock


def streamed(server, run, name):
    chunks = (request.get("files", {}).get(name, {}).get("content", []) for request in server.streams[run])
    return [json.loads(line) for chunk in chunks for line in chunk]


def test_a_moved_folder_is_synced_whole_and_its_group_can_be_compared(lab, server):
    sweep = lab.run("estimate", PANEL, "-m", "estimator=did,diff", "tracker=offline", "tracker.group=mine")
    moved = Path(shutil.move(sweep.out, lab.folder / "elsewhere"))
    synced = lab.online("sync", f"runs={moved}")
    assert synced.code == 0, synced.stderr
    assert [run["groupname"] for run in server.runs.values()] == ["mine", "mine"]
    assert "memorisation/instantaneous" in pd.DataFrame(
        streamed(server, next(iter(server.runs)), "wandb-history.jsonl")
    )
    assert (moved / "1" / "profile.parquet").read_bytes() in server.files.values()
    assert "was sent before" in lab.online("sync", f"runs={moved}").stdout and len(server.runs) == 2

    remote = lab.online("compare", "group=mine", "tracker=online")
    assert remote.code == 0, remote.stderr
    pd.testing.assert_frame_equal(
        remote.table("correlations"), lab.run("compare", f"runs={moved}/*").table("correlations")
    )
    # The panel that the comparison used is the artifact that the runs wrote, and that their profiles name.
    (used,) = {name for _, name in server.used}
    assert server.artifacts[used]["type"] == "panel" and len(set(server.artifacts[used]["runs"])) >= 2
    profiles = [entry for entry in server.artifacts.values() if entry["type"] == "profile"]
    assert [json.loads(entry["metadata"])["made_from"] for entry in profiles] == [used, used]


def test_losing_the_server_loses_no_result(lab, server):
    server.lost = True
    run = lab.online("estimate", PANEL, "tracker=online", WANDB_FINISH_TIMEOUT="1", WANDB_HTTP_TIMEOUT="1")
    assert run.code == 0 and "rotelab sync" in run.stderr and len(run.table("profile")) == 36
    run = lab.online("estimate", PANEL, "tracker=online", WANDB_API_KEY="")
    assert run.code == 0 and "this job is offline" in run.stderr and len(run.table("profile")) == 36


def test_the_workspace_charts_the_keys_that_runs_log(lab, server):
    saved = lab.online("workspace")
    assert saved.code == 0, saved.stderr
    (view,) = server.views
    axes = {
        metric: panel["config"]["xAxis"]
        for section in view["section"]["panelBankConfig"]["sections"]
        for panel in section["panels"]
        for metric in panel["config"].get("metrics", [])
    }
    logged = {
        key: curve["columns"][0] for curve in lab.run("estimate", PANEL).summary["curves"] for key in curve["columns"]
    }
    assert {key: axis for key, axis in axes.items() if key.startswith("memorisation")}.items() <= logged.items()
    assert axes["memorisation/instantaneous"] == "cohort"


def test_the_sweeps_file_names_real_settings(lab):
    sweep = yaml.safe_load((Path(__file__).parents[2] / "docs" / "wandb-sweep.yaml").read_text())
    line = [f"{key}={choice['values'][0]}" for key, choice in sweep["parameters"].items()]
    assert "lr: 0.0003" in lab.run(*sweep["command"][2:4], *line, "--cfg", "job").stdout
    assert for_hydra(["sampler.leads=None"]) == ["sampler.leads=null"]
