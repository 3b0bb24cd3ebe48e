"""Each command, as a few calls of the Python interface. A command imports only what it needs."""

from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

import rotelab
from rotelab.settings import commands as configs
from rotelab.settings.extraction import ExtractionConfig
from rotelab.settings.presets import group_settings
from rotelab.settings.scan import ScanSettings
from rotelab.settings.study import StudyConfig
from rotelab.terminal import say
lazy from rotelab import Result, TrainingRun
lazy from rotelab.api.auditing import audit_checkpoints
lazy from rotelab.api.indexes import build_index, count_in
lazy from rotelab.api.panels import estimate_file
lazy from rotelab.api.planning import plan_run
lazy from rotelab.api.profiles import influence_beside_truth, profile_options, score_steps
lazy from rotelab.api.sources import run_from_settings
lazy from rotelab.api.training import train_and_keep
lazy from rotelab.cli.job import Job
lazy from rotelab.profiling.options import ProfileOptions
lazy from rotelab.report.server import fetch_group, save_workspace, send_folder
lazy from rotelab.storage.finished import find_folders, open_runs
lazy from rotelab.storage.upkeep import show_and_prune


def _run(config: configs.TrainConfig, job: Job, **options: Any) -> TrainingRun:
    groups = config.model, config.corpus, config.trainer, config.seeds
    usual = group_settings(config.command, "trainer")
    run = run_from_settings(*groups, job.cache, usual, recorded=getattr(config, "run", None), **options)
    return run.on_devices(config.scoring) if hasattr(config, "scoring") else run


def _groups(config: configs.ProfileConfig) -> dict[str, Any]:
    outcomes = [*config.scoring.outcomes, *config.outcome.plugged()]
    return {"sampler": config.sampler, "estimator": config.estimator, "scoring": config.scoring, "outcomes": outcomes}


def _run_and_options(config: configs.ProfileConfig, job: Job) -> tuple[TrainingRun, ProfileOptions]:
    run = _run(config, job, ordered=True)
    return run, profile_options(config.command, run, **_groups(config))


def profile(config: configs.ProfileConfig, job: Job) -> Result:
    """Estimates a run's memorisation profile."""
    run = _run(config, job, ordered=True)
    return rotelab.profile(run, **_groups(config), examples=config.examples, on_step=job.tracking.log_update)


def validate(config: configs.ValidateConfig, job: Job) -> Result:
    """Holds the estimators against the retrained truth."""
    repeats: dict[str, Any] = {"repeats": config.repeats, "repeat": config.repeat, "replica": config.replica}
    return rotelab.validate(_run(config, job, ordered=True), **_groups(config), **repeats)


def estimate(config: configs.EstimateConfig, job: Job) -> Result:
    """Estimates the profile of a panel in a file."""
    path = Path(str(config.panel)).expanduser()
    return estimate_file(path, config.estimator, vars(config.columns), config.last_step, job.cache, config.examples)


def train(config: configs.TrainConfig, job: Job) -> Result:
    """Trains a toy and keeps it."""
    run = _run(config, job, ordered=True)
    kept = f"{len(run.steps)} checkpoints are in {job.folder / 'checkpoints'}."
    return train_and_keep(run, job.tracking.log_update) + rotelab.Result(findings=[kept], verdict=[kept])


def score(config: configs.ScoreConfig, job: Job) -> Result:
    """Scores some checkpoints into the cache."""
    run, options = _run_and_options(config, job)
    steps = config.share_of(run.steps)
    return score_steps(run, options, steps, job.tracking.log_update, ranks_all=config.examples.all)


def audit(config: configs.AuditConfig, job: Job) -> Result:
    """Checks a model's checkpoints, and scores nothing."""
    chosen = {key: getattr(config.model, key, None) for key in ("steps", "skip", "base", "stage")}
    return audit_checkpoints(config.run or getattr(config.model, "path", ""), job.cache, **chosen)


def plan(config: configs.PlanConfig, job: Job) -> Result:
    """Gives a profile's cost and sample size."""
    return plan_run(*_run_and_options(config, job), config.pilot, config.effect, config.power)


def influence(config: configs.InfluenceConfig, job: Job) -> Result:
    """Estimates self-influence beside the truth."""
    return influence_beside_truth(*_run_and_options(config, job), config.solver, job.tracking.log_update)


def extract(config: configs.ExtractConfig, job: Job) -> Result:
    """Finds which suffixes a model gives back."""
    settings = {field.name: getattr(config, field.name) for field in fields(ExtractionConfig)}
    if config.checkpoints is None and getattr(config.model, "steps", None) is not None:
        settings["checkpoints"], steps = "all", None
    else:
        steps = "final" if config.checkpoints is None else config.checkpoints
    return rotelab.extract(_run(config, job, steps=steps), **settings, on_step=job.tracking.log_update)


def scan(config: configs.ScanConfig, job: Job) -> Result:
    """Finds the spans of documents that a model gives back."""
    settings = {field.name: getattr(config, field.name) for field in fields(ScanSettings)}
    steps = "final" if getattr(config.model, "steps", None) is None else None
    return rotelab.scan(_run(config, job, steps=steps), **settings)


def study(config: StudyConfig, job: Job) -> Result:
    """Runs the study that the settings name."""
    module = import_module(f"rotelab.studies.{config.study}")
    return module.study(_run(config, job, steps="final"), **config.arguments)


def index(config: configs.IndexConfig, job: Job) -> Result:
    """Builds a suffix index."""
    return build_index(
        config.corpus, job.cache, job.scratch, job.folder, config.shard_tokens, config.length, config.most
    )


def count(config: configs.CountConfig, job: Job) -> Result:
    """Counts and locates a passage."""
    return count_in(config.index, config.corpus, job.cache, config.text or config.ids or [])


def compare(config: configs.CompareConfig, job: Job) -> Result:
    """Compares finished runs, from folders or from W&B."""
    if config.group:
        folders = fetch_group(config.tracker, config.group, job.scratch)
    else:
        folders = [folder for folder in find_folders(str(config.runs)) if folder != job.folder.resolve()]
    return rotelab.compare(folders, outcome=config.outcome, baseline=config.baseline, seed=config.seeds.bootstrap)


def sync(config: configs.SyncConfig) -> None:
    """Sends finished runs to W&B."""
    runs, notes = open_runs(find_folders(str(config.runs)))
    for folder in filter(None, (finished.folder for finished in runs)):
        say(send_folder(folder, config.tracker))
    say(*(f"Note: {note}" for note in notes))


def workspace(config: configs.CommandConfig) -> None:
    """Saves a W&B workspace."""
    say(f"Workspace: {save_workspace(config.tracker)}")


def cache(config: configs.UpkeepConfig) -> None:
    """Shows and prunes the cache."""
    say(*show_and_prune(config.cache, config.prune, config.unused_days))
