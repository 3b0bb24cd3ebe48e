"""Limits, failing disks, interruptions and untrusted files."""

import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from support import GOLDEN, SMALL_SAMPLE, save_run, wait_for

from rotelab.storage.cache import Cache, read_json, write_json

PANEL = f"panel={GOLDEN / 'two.csv'}"
# The kernel refuses to let any file grow past this size, as a full disk would.
CRAMPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop(1)),) * 2)
from rotelab.cli.main import main
main()
"""


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.width=96000", "model.layers=100"], "training needs"),
        (["trainer.steps=1000000000", "trainer.epochs=100000000"], "past the limit of 50,000,000 sequences"),
        (["corpus.vocabulary=2000000"], "past the limit of 1,048,576"),
        (["estimator.draws=10000000"], "draws must be"),
    ],
)
def test_work_past_a_limit_is_refused(toy, settings, message):
    assert message in toy.refusal("profile", *toy.settings, *settings)


def test_work_that_would_fill_the_disk_is_not_begun(toy, lab, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=200_000))
    assert "keeping 5 checkpoints needs" in lab.refusal("train", *toy.settings)
    assert "an index of" in lab.refusal("index", *toy.settings[:2], "corpus.vocabulary=300")


def test_a_full_disk_and_ctrl_c_lose_nothing(toy, lab):
    line = [
        "profile",
        *toy.settings,
        *SMALL_SAMPLE,
        "trainer.steps=200",
        "trainer.checkpoint_every=50",
        "trainer.epochs=2",
    ]
    whole = toy.run(*line)
    line.append(f"out={lab.folder / 'out'}")
    full = lab.shell(*line, python=["-c", CRAMPED, "500000"])
    assert full.code == 1 and full.stderr.count("\n") == 1 and "the disk is full" in full.stderr

    process = lab.start(*line)
    wait_for(lambda: any(lab.cache.glob("*/runs/*/resume.pt")), process)
    process.send_signal(signal.SIGINT)
    stopped = lab.finish(process)
    assert stopped.code == 130 and stopped.stderr.count("\n") == 1 and "interrupted" in stopped.stderr

    resumed = lab.run(*line)
    assert resumed.metrics["work/updates"] <= 150
    pd.testing.assert_frame_equal(resumed.table("profile"), whole.table("profile"), check_exact=True)


def test_a_job_outlives_wandbs_helper_process(toy, lab):
    process = lab.start("train", *toy.settings, "tracker=offline")
    wait_for(lambda: any(lab.cache.glob("*/corpora/*")), process)
    for helper in psutil.Process(process.pid).children():
        helper.kill()
    run = lab.finish(process)
    assert run.code == 0 and "rotelab sync" in run.stderr and len(run.table("training")) == 40, run.stderr


def test_a_folder_that_cannot_be_written_is_named(lab):
    (blocked := lab.folder / "a file").write_text("kept")
    assert str(blocked) in lab.refusal("estimate", PANEL, f"out={blocked}/out")
    assert blocked.read_text() == "kept"
    if os.geteuid():  # Nothing is read-only to root.
        (locked := lab.folder / "locked").mkdir(0o500)
        assert f"Permission denied: {locked}" in lab.refusal("estimate", PANEL, f"out={locked}/out")


def test_other_peoples_files_are_not_overwritten(lab):
    shutil.copy(GOLDEN / "two.csv", lab.folder / "config.yaml")
    assert "could be overwritten" in lab.refusal("estimate", PANEL, f"out={lab.folder}")
    assert (lab.folder / "config.yaml").read_bytes() == (GOLDEN / "two.csv").read_bytes()


def test_only_its_own_line_goes_on_with_a_sweep(lab):
    line = ["estimate", PANEL, "-m", f"out={lab.folder / 'sweep'}"]
    sweep = lab.run(*line, "seed=0,1").out
    kept = {path: path.read_bytes() for path in (sweep / "multirun.yaml", sweep / "0" / "summary.json")}
    assert "already holds results" in lab.refusal(*line, "seed=2,3")
    assert "could be overwritten" in lab.refusal("estimate", PANEL, f"out={sweep}")
    (sweep / "1" / "summary.json").unlink()
    assert "finished before" in lab.run(*line, "seed=0,1").stdout and (sweep / "1" / "summary.json").exists()
    assert kept == {path: path.read_bytes() for path in kept}


def test_a_damaged_cache_never_gives_a_wrong_panel(toy, lab):
    line = ["score", *toy.settings, *SMALL_SAMPLE]
    clean = lab.run(*line).table("panel")
    for path in [*lab.cache.glob("*/scores/*/*.npy"), *lab.cache.glob("*/weights/*.json")][::2]:
        path.write_bytes(path.read_bytes()[:-9])
    pd.testing.assert_frame_equal(lab.run(*line).table("panel"), clean)
    weights = next(lab.cache.glob("*/runs/*/checkpoints/step10/*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-9])
    assert f"{weights.parents[2]} is damaged" in lab.refusal(*line)


def test_pruning_spares_what_is_recent_busy_or_not_ours(lab):
    cache = Cache(lab.cache)
    old, new, busy = (
        cache.folder("runs", key, lambda folder: (folder / "a").write_bytes(bytes(5000))) for key in "abc"
    )
    (foreign := old.with_name("notes.txt")).write_text("mine")
    for path in (*old.iterdir(), *busy.iterdir(), foreign):
        os.utime(path, (0, 0))
    assert "15." in lab.run("cache").stdout and old.exists()
    with cache.lock("runs", "c"):
        assert "freed 5." in lab.run("cache", "prune=all", "unused_days=1").stdout
    assert [path.exists() for path in (old, new, busy, foreign)] == [False, True, True, True]
    lab.run("cache", "prune=[scores]")
    assert new.exists() and "prune must be one of" in lab.refusal("cache", "prune=..")
    lab.run("cache", "prune=runs")
    assert not new.exists() and foreign.exists()


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoints_code_is_never_run(lab):
    run, mark = save_run(lab.folder / "run", [0, 5]), lab.folder / "ran"
    np.save(lab.folder / "rows.npy", np.random.default_rng(0).integers(0, 97, (40, 8)))
    line = ["score", "model=hf", f"model.path={run}", "corpus=tokens", f"corpus.path={lab.folder}/rows.npy"]
    line += ["corpus.batch_size=4", "step=5"]
    (run / "step5" / "model.safetensors").rename(lab.folder / "weights")
    torch.save({"weight": Touches(mark)}, run / "step5" / "pytorch_model.bin")
    assert "cannot be loaded" in lab.refusal(*line)

    (lab.folder / "weights").rename(run / "step5" / "model.safetensors")
    (run / "step5" / "own.py").write_text(f"open({str(mark)!r}, 'w')")
    custom = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    for config in run.glob("*/config.json"):
        write_json(config, read_json(config) | custom)
    assert "custom code" in lab.refusal(*line)
    assert not mark.exists()
