"""What a sweep's jobs share, and what comes before the first of them and after the last."""

import glob
import subprocess
import sys
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

from rotelab.storage.cache import digest
from rotelab.storage.folders import is_finished


def sweep_group(folder: Path) -> str:
    return f"{folder.name}-{digest(str(folder))[:6]}"


class AroundSweep(Callback):
    def on_multirun_start(self, config: Any, **_: Any) -> None:
        """Only the line that began a sweep may go on with it. Hydra turns any exception but an exit into a warning."""
        folder = Path(config.hydra.sweep.dir)
        record = folder / "multirun.yaml"
        begun = OmegaConf.select(OmegaConf.load(record), "hydra.overrides.task") if record.exists() else None
        jobs = [path.parent for path in folder.glob("[0-9]*/config.yaml")]
        if (folder / "config.yaml").exists() or (any(map(is_finished, jobs)) and begun != config.hydra.overrides.task):
            sys.exit(f"rotelab: error: {folder} already holds results: choose another out=")

    def on_multirun_end(self, config: Any, **_: Any) -> None:
        if not config.then_compare or is_finished(Path(config.hydra.sweep.dir, "comparison")):
            return
        folder, tracker = Path(config.hydra.sweep.dir).absolute(), config.tracker
        settings = {
            "runs": glob.escape(str(folder)),
            "out": folder / "comparison",
            "tracker.mode": tracker.mode,
            "tracker.project": tracker.project,
            "tracker.entity": tracker.entity,
            "tracker.group": tracker.group or sweep_group(folder),
        }
        print("Comparing the jobs:", flush=True)
        line = [sys.executable, "-m", "rotelab", "compare", *(f"{key}={value}" for key, value in settings.items())]
        if code := subprocess.run(line, check=False).returncode:
            sys.exit(code)
