"""How training shares out the cores, on which its last bits depend."""

import os
import subprocess
import sys

import numpy as np
import pytest

import rotelab
from rotelab.profiling.twins import require_exact_replica
from rotelab.scoring.threads import own_threads


@pytest.mark.parametrize(("first", "later", "halved"), [(3, 1, False), (2, 4, True)])
def test_a_twin_is_trained_as_its_run_was_whatever_cores_it_has(tmp_path, first, later, halved):
    np.save(tmp_path / "ids.npy", np.random.default_rng(0).integers(0, 200, (80, 40)))
    model, corpus = {"name": "toy-m", "layers": 1}, {"name": "tokens", "path": str(tmp_path / "ids.npy")}
    trainer = {"steps": 4, "checkpoint_every": 4, "held_out": 8}
    with own_threads(first):
        run = rotelab.train(rotelab.make_run(model, corpus, trainer, cache=tmp_path / "cache"))
    assert run.provenance["training"]["halved"] == halved
    with own_threads(later):
        require_exact_replica(run)


@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch uses GNU OpenMP on Linux")
@pytest.mark.parametrize(("given", "spins"), [({}, "10000"), ({"OMP_WAIT_POLICY": "PASSIVE"}, "0")])
def test_the_command_has_idle_threads_sleep_soon_unless_told_otherwise(given, spins):
    program = (
        "import ctypes, glob, importlib.util as u, sys; from rotelab.cli.main import main\n"
        "sys.argv = ['rotelab', '--version']; main()\n"
        "ctypes.CDLL(glob.glob(u.find_spec('torch').origin.replace('__init__.py', 'lib/libgomp*'))[0])"
    )
    env = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    env |= {"OMP_DISPLAY_ENV": "verbose", **given}
    shown = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True, check=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown.stderr
