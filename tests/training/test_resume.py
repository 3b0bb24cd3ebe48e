"""A killed run ends with the same files, whatever became of those that it had written."""

import logging
import os
import shutil

import numpy as np
import pytest
import torch
from support import read_files

from rotelab.data.sequences import ArraySource
from rotelab.settings.model import ToyConfig
from rotelab.settings.trainer import TrainerConfig
from rotelab.training.loop import fit
from rotelab.training.spec import TrainingSpec

SOURCE = ArraySource(np.random.default_rng(0).integers(0, 50, (12, 8)), "digest")


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def checkpoints(folder):
    return {path.name: read_files(path) for path in (folder / "checkpoints").iterdir()}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def kill_at_step_5(step, *_):
        if step == 5:
            raise ZeroDivisionError

    trainer = TrainerConfig(steps=6, checkpoint_every=2, batch_size=2)
    spec = TrainingSpec(
        ToyConfig(width=16, layers=1, heads=2), trainer, SOURCE, np.arange(12).reshape(6, 2), 50, None, 0
    )
    whole, killed = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("killed")
    fit(spec, whole, lambda *_: None)
    with pytest.raises(ZeroDivisionError):
        fit(spec, killed, kill_at_step_5)
    return spec, whole, killed


@pytest.mark.parametrize(
    ("damage", "steps"),
    [
        (lambda _: None, 2),
        (lambda run: (run / "resume.pt").write_bytes((run / "resume.pt").read_bytes()[:999]), 6),
        (lambda run: flip_a_bit(run / "resume.pt"), 6),
        (lambda run: shutil.rmtree(run / "checkpoints" / "step2"), 6),
        (lambda run: flip_a_bit(run / "checkpoints" / "step0" / "model.safetensors"), 6),
    ],
)
def test_a_run_goes_on_only_from_whole_files_and_leaves_the_process_as_it_was(runs, tmp_path, damage, steps):
    def state():
        levels = [logging.getLogger(name).level for name in ("transformers", "lightning.pytorch", "lightning.fabric")]
        return levels, dict(os.environ), torch.get_num_threads()

    spec, whole, killed = runs
    damage(folder := shutil.copytree(killed, tmp_path / "run"))
    before = state()
    assert fit(spec, folder, lambda *_: None) == steps
    assert checkpoints(folder) == checkpoints(whole) and state() == before
    assert (folder / "training.parquet").read_bytes() == (whole / "training.parquet").read_bytes()
