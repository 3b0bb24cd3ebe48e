"""Runs one command as a job: its folder, the cache and its W&B run."""

import sys
import time
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rotelab.cli import commands
from rotelab.cli.catalog import COMMANDS
from rotelab.cli.failures import exit_with, explain
from rotelab.errors import require
from rotelab.process import reuse_freed_memory
from rotelab.storage.cache import Cache
from rotelab.storage.device_locks import share_devices
from rotelab.storage.folders import claim_results, flatten
from rotelab.storage.inputs import input_digests
from rotelab.storage.sweeps import sweep_group, was_finished
from rotelab.terminal import escape_output, say
lazy from rotelab.report.outline import terminal_lines, warning_lines
lazy from rotelab.report.painter import forked_painter
lazy from rotelab.report.relay import job_tracking
lazy from rotelab.report.saving import write_results
lazy from rotelab.report.tracking import Tracking

UNNAMED = ("out", "cache", "tracker", "text", "ids", "runs")  # Left out of a job's name.

type LazyTracking = Tracking  # A dataclass reads its annotations, which would load pandas.


@dataclass(frozen=True)
class Job:
    """What a command is given beside its settings."""

    folder: Path  # Only to name it: what belongs there goes into the result's `files`.
    scratch: Path  # On the same disk, and deleted when the job ends.
    cache: Cache
    tracking: LazyTracking


def run_job(config: DictConfig) -> None:
    """Runs the job that Hydra composed, in whichever process its launcher chose."""
    escape_output()
    reuse_freed_memory()
    hydra = HydraConfig.get()
    launcher = hydra.runtime.choices["hydra/launcher"]
    if hydra.mode != RunMode.MULTIRUN:
        try:
            require(launcher == "basic", f"the launcher {launcher} runs only sweeps: add -m, even for one job")
            return _run(config, Path(config.out).expanduser(), None)
        except Exception as error:
            exit_with(error)  # Here, or Hydra would first add a line of its own.
    if launcher != "basic":
        import_module("rotelab.progress").hide_progress()
        share_devices(Cache.at(config.cache))
    folder = Path(hydra.runtime.output_dir)
    try:
        return _run(config, folder, sweep_group(folder.parent))
    except Exception as error:
        say(f"rotelab: job {hydra.job.num} failed: {explain(error) or repr(error)}", file=sys.stderr)
        raise


def _run(config: DictConfig, folder: Path, sweep: str | None) -> None:
    started, cwd = time.monotonic(), HydraConfig.get().runtime.cwd
    resolved: Any = OmegaConf.to_container(config, resolve=True)
    if cwd not in sys.path and any(value and key.endswith("._target_") for key, value in flatten(resolved)):
        sys.path.append(cwd)  # Last, so that no file there can stand in for a library.
    settings: Any = OmegaConf.to_object(config)  # An impossible setting leaves no folder behind.
    if not COMMANDS[config.command].is_job:
        return getattr(commands, config.command)(settings)
    tracker = settings.tracker.resolved(_name(config.command), sweep)
    resolved |= {"out": str(folder), "tracker": asdict(tracker)}
    if sweep and was_finished(folder, resolved):
        return say(f"{folder} was finished before.")

    tracking = job_tracking(tracker, resolved, folder, alone=not sweep)
    with forked_painter() as painter, claim_results(folder, resolved) as claimed, tracking as tracked:
        inputs = {"inputs": input_digests(resolved)} if sweep else {}
        job = Job(folder, claimed.scratch, Cache.at(config.cache), tracked)
        result = getattr(commands, config.command)(settings, job)
        result.config, result.seconds = resolved, time.monotonic() - started
        result.provenance |= inputs
        write_results(result, claimed, painter)
        # A sweep that compares its jobs leads with that comparison, and each job's findings are in its report.
        lines = warning_lines(result) if sweep and config.then_compare else terminal_lines(result)
        # In one write, so that `| head` cannot close the pipe before W&B has the results.
        say(*lines, f"Report: {folder.resolve()}/report.html")
        return tracked.log_folder(folder, result.inputs)


def _name(command: str) -> str:
    """The command and what its line changes, without what does not bear on the results."""
    pairs = (override.lstrip("+").partition("=") for override in HydraConfig.get().overrides.task)
    shown = [f"{key}={Path(value.strip(chr(39))).name}" for key, _, value in pairs if key.split(".")[0] not in UNNAMED]
    return " ".join([command, *shown])[:120]
