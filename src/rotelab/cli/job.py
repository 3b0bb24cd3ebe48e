"""Runs one command as a job: its folder, the cache and its W&B run."""

import sys
import time
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rotelab.cli.allocator import reuse_freed_memory
from rotelab.cli.catalog import COMMANDS
from rotelab.cli.failures import exit_with, explain
from rotelab.cli.sweeps import sweep_group
from rotelab.errors import require
from rotelab.settings.tracker import TrackerConfig
from rotelab.storage.cache import Cache
from rotelab.storage.folders import changed_settings, claim_results, is_finished, read_config

if TYPE_CHECKING:
    from rotelab.report.tracking import Tracking


@dataclass(frozen=True)
class Job:
    """What a command is given beside its settings."""

    folder: Path  # Only to name it: what belongs there goes into the result's `files`.
    scratch: Path  # On the same disk, and deleted when the job ends.
    cache: Cache
    tracking: "Tracking"


def run_job(config: DictConfig) -> None:
    reuse_freed_memory()
    hydra = HydraConfig.get()
    if hydra.mode != RunMode.MULTIRUN:
        try:
            settings = OmegaConf.to_object(config)  # An impossible setting leaves no folder behind.
            if not COMMANDS[config.command].is_job:
                return import_module(f"rotelab.cli.{config.command}").run(settings)
            return _run(config, Path(config.out).expanduser(), None)
        except Exception as error:
            exit_with(error)  # Here, or Hydra would first add a line of its own.
    if hydra.runtime.choices["hydra/launcher"] != "basic":
        import_module("rotelab.progress").hide_progress()
    folder = Path(hydra.runtime.output_dir)
    try:
        return _run(config, folder, sweep_group(folder.parent))
    except Exception as error:
        print(f"rotelab: job {hydra.job.num} failed: {explain(error) or repr(error)}", file=sys.stderr)
        raise


def _run(config: DictConfig, folder: Path, sweep: str | None) -> None:
    started = time.monotonic()
    require(COMMANDS[config.command].is_job, f"{config.command} cannot be swept: leave out -m")
    resolved: Any = OmegaConf.to_container(config, resolve=True)
    resolved["out"] = str(folder)
    named = resolved["tracker"]
    named |= {"name": named["name"] or _name(config.command), "group": named["group"] or sweep}
    if sweep and is_finished(folder) and not changed_settings(read_config(folder), resolved):
        print(f"{folder} was finished before.")
        return
    with claim_results(folder, resolved) as claimed:
        from rotelab.report.saving import write_results
        from rotelab.report.tracking import tracking

        with tracking(TrackerConfig(**named), config.command, resolved, folder) as tracked:
            job = Job(folder, claimed.scratch, Cache.at(config.cache), tracked)
            results = import_module(f"rotelab.cli.{config.command}").run(OmegaConf.to_object(config), job)
            results.config, results.seconds = resolved, time.monotonic() - started
            write_results(results, claimed)
            lines = [*results.findings, *(f"Note: {note}" for note in results.notes)]
            # In one write, so that `| head` cannot close the pipe before W&B has the results.
            print("\n".join([*lines, f"Report: {(folder / 'report.html').resolve()}\n"]), end="", flush=True)
            tracked.log_folder(folder, results.inputs)


def _name(command: str) -> str:
    """The command and what its line changes, less what does not bear on the results."""
    pairs = (override.partition("=") for override in HydraConfig.get().overrides.task)
    shown = [
        f"{key}={Path(value.strip(chr(39))).name}"
        for key, _, value in pairs
        if key.split(".")[0] not in ("out", "cache", "tracker", "text", "ids", "runs")
    ]
    return " ".join([command, *shown])[:120]
