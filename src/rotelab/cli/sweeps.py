"""What comes before a sweep's first job, and after its last."""

import glob
import os
import subprocess
import sys
from itertools import chain
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

from rotelab.cli.arguments import choices_of
from rotelab.cli.catalog import COMMANDS
from rotelab.cli.failures import explain
from rotelab.errors import InputError, require
from rotelab.storage.sweeps import COMPARISON, begin_sweep, is_compared, sweep_group
from rotelab.terminal import printable


class AroundSweep(Callback):
    """Hydra's hooks. They fail by exiting, since Hydra turns any other exception into a warning and goes on."""

    def on_multirun_start(self, config: Any, config_name: str = "", **_: Any) -> None:
        """Refuses a sweep that would overwrite something, or ignore a launcher."""
        try:
            require(COMMANDS[config.command].is_job, f"{config.command} cannot be swept: leave out -m")
            _require_one_launcher(config, config_name)
            begin_sweep(Path(config.hydra.sweep.dir), OmegaConf.to_yaml(config))
        except Exception as error:
            sys.exit(f"rotelab: error: {printable(explain(error) or repr(error))}")

    def on_multirun_end(self, config: Any, **_: Any) -> None:
        """Compares the jobs, if that was asked for."""
        folder, tracker = Path(config.hydra.sweep.dir).absolute(), config.tracker
        try:
            if not config.then_compare or is_compared(folder):
                return
        except InputError as error:
            sys.exit(f"rotelab: error: {printable(error)}")
        settings = {"runs": glob.escape(str(folder)), "out": folder / COMPARISON}
        settings |= {f"tracker.{key}": tracker[key] for key in ("mode", "project", "entity")}
        settings["tracker.group"] = tracker.group or os.environ.get("WANDB_RUN_GROUP") or sweep_group(folder)
        print("Comparing the jobs:", flush=True)
        line = [sys.executable, "-m", "rotelab", "compare", *(f"{key}={value}" for key, value in settings.items())]
        environment = {name: value for name, value in os.environ.items() if name != "WANDB_RUN_ID"}
        if code := subprocess.run(line, check=False, env=environment).returncode:
            sys.exit(code)


def _require_one_launcher(config: Any, command: str) -> None:
    """Hydra chooses the launcher and the sweep before it composes the jobs, so a swept option cannot change them."""
    hydra = config.hydra
    line = [*(f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()), *hydra.overrides.task]
    choices = {options[0].partition("=")[0]: options for options in choices_of(line, hydra.runtime.choices)}
    fixed = [options[0] for options in choices.values() if len(options) == 1]
    for option in chain.from_iterable(options for options in choices.values() if len(options) > 1):
        job = compose(command, [*hydra.overrides.hydra, *fixed, option], return_hydra_config=True).hydra
        for part, advice in (("launcher", "give hydra/launcher= and its settings"), ("sweeper", "run it alone")):
            require(
                OmegaConf.to_container(job[part]) == OmegaConf.to_container(hydra[part]),
                f"{option} sets Hydra's {part}, which is ignored while it is swept: {advice} on the command line",
            )
