"""rotelab as it is once installed, away from its checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import SMALL_SAMPLE

ROOT = Path(__file__).parents[1]
FROM_THE_WHEEL = """
import os, rotelab.cli.main as cli
assert cli.__file__.startswith(os.environ["PYTHONPATH"])
cli.main()
"""


def test_the_wheel_runs_a_shipped_experiment_and_a_users_own(toy, lab):
    source, site = lab.folder / "source", lab.folder / "site"
    assert not [path for path in (ROOT / "src").rglob("*") if path.is_symlink()]  # Git on Windows makes none.
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", lab.folder, source], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--no-compile", "-t", site, *lab.folder.glob("*.whl")], check=True)
    shutil.rmtree(source)

    def files(package):
        walked = os.walk(package)
        return {Path(at, name).relative_to(package) for at, _, names in walked for name in names if "pycache" not in at}

    assert files(site / "rotelab") == files(ROOT / "src" / "rotelab") >= {Path("py.typed")}

    (lab.folder / "mine" / "experiment").mkdir(parents=True)
    own = "# @package _global_\ndefaults:\n  - lesci-order\n  - override /hydra/launcher: basic\nthen_compare: false\n"
    (lab.folder / "mine" / "experiment" / "own.yaml").write_text(own)
    toy.run("score", *toy.settings, *SMALL_SAMPLE)
    line = ["experiment=own", "--config-dir", "mine", "seeds.order=0", f"cache={toy.cache}"]
    installed = {"env": {"PYTHONPATH": str(site)}, "python": ["-c", FROM_THE_WHEEL]}
    sweep = lab.shell("profile", *toy.settings, *SMALL_SAMPLE, *line, **installed)
    assert sweep.code == 0, sweep.stderr
    assert (sweep.out / "0" / "profile.parquet").exists()


def test_the_shell_completes_commands_groups_and_keys():
    script = """
    eval "$(rotelab -sc install=bash)"
    for line in 'rotelab pr' 'rotelab profile model=toy-x' 'rotelab extract suf'; do
        words=($line)
        COMP_LINE=$line COMP_POINT=${#line} COMP_CWORD=$((${#words[@]} - 1)) hydra_bash_completion
        echo "${COMPREPLY[@]}"
    done
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shown = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, check=True).stdout
    assert shown.split() == ["profile", "model=toy-xs", "suffix="]
