"""Memorisation profiles: of a run or a table of scores, and against the retrained truth."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rotelab.api.calls import prepared_run, settings_record
from rotelab.api.examples import checked_labels, examples_of_profile
from rotelab.errors import InputError, require, require_at_least
from rotelab.plugins import import_target
from rotelab.profiling.all_sequences import require_rankable, score_all
from rotelab.profiling.influence import influence_of
from rotelab.profiling.membership import readable_tokenizer
from rotelab.profiling.options import ProfileOptions
from rotelab.profiling.panel import score_panel
from rotelab.profiling.profile import profile_run
from rotelab.profiling.retraining import validate_run
from rotelab.profiling.sample import draw_sample
from rotelab.report.examples import describe_example_truth
from rotelab.report.exposures import describe_exposures
from rotelab.report.influence import describe_influence
from rotelab.report.overlap import describe_overlap
from rotelab.report.profile import describe_panel
from rotelab.report.result import Result
from rotelab.report.runs import describe_run, describe_scoring
from rotelab.report.training import describe_scores
from rotelab.report.validation import describe_validation
from rotelab.runs.run import TrainingRun
from rotelab.runs.toy import train
from rotelab.settings.commands import ValidateConfig
from rotelab.settings.influence import SolverConfig
from rotelab.settings.presets import command_pages, group_settings
from rotelab.settings.sampler import CohortsConfig, CustomSamplerConfig
from rotelab.training.spec import Observer

REPLICA_EQUAL = "A twin with no swaps equals its run bit for bit, at every checkpoint."


def profile(
    run: TrainingRun | None = None,
    cache: str | Path | None = None,
    *,
    sampler: Any = None,
    estimator: Any = None,
    outcomes: Any = None,
    scoring: Any = None,
    examples: Any = None,
    seed: int | None = None,
    on_step: Observer | None = None,
) -> Result:
    """Scores a sample at each checkpoint, and estimates the memorisation profile, as `rotelab profile` does.

    Args:
        run: From `rotelab.open_run` or `rotelab.make_run`. A toy is trained first. None: the default toy.
        cache: The cache's folder. None: the run's.
        sampler: A dict of that group's keys, or a function from the run and a seed to sequence numbers.
        estimator: "did", "diff" or another option, a dict of that group's keys, or a function from a panel to a
            table of `cohort, step, effect, se`.
        outcomes: What to measure: built-in names, functions or `rotelab.Outcome`s. None: the four built-in ones.
        scoring: A dict with `precision` and `batch_size`.
        examples: A dict of that group's keys: `all`, `by`, `labels` (a table or a file), `shown` and `tokens`.
        seed: Seeds the sample and the band. None: the run's.
        on_step: Hears of each optimizer step of a toy's training: its number, loss and learning rate.

    Returns:
        A result with `.panel`, `.cells`, `.aggregates`, `.diagnostics`, `.examples`, `.membership` and `.findings`.

    Example:
        >>> result = rotelab.profile(rotelab.open_run("record"), sampler={"rows": 100})
        >>> result.save("outputs/my-profile")
    """
    run = prepared_run("profile", run, cache, seed)
    options = profile_options("profile", run, sampler, estimator, scoring, outcomes)
    examples = group_settings("profile", "examples", examples)
    labels = checked_labels(run, options, examples)
    profiled = profile_run(run.on_devices(options.scoring), options, on_step)
    single, scored = examples_of_profile(profiled, options, examples, labels)
    if not isinstance(examples.labels, str | Path | None):  # The settings cannot hold a table.
        examples = replace(examples, labels="a table given in Python")
    return (
        describe_panel(profiled.analysis)
        + describe_exposures(profiled.repeated, profiled.exposures)
        + describe_overlap(profiled.overlap, profiled.analysis.diagnosis)
        + single
        + describe_scores(scored.panel)
        + describe_run(profiled.run)
        + describe_scoring(scored)
        + settings_record("profile", run, **vars(options), examples=examples)
    )


def validate(
    run: TrainingRun | None = None,
    cache: str | Path | None = None,
    *,
    repeats: int | None = None,
    repeat: int | None = None,
    replica: bool = True,
    sampler: Any = None,
    estimator: Any = None,
    outcomes: Any = None,
    scoring: Any = None,
    seed: int | None = None,
) -> Result:
    """Holds every estimator against the truth, found by retraining, as `rotelab validate` does.

    Args:
        run: A toy or a fine-tune from `rotelab.make_run`. None: the default toy.
        cache: The cache's folder. None: the run's.
        repeats: Runs, each with its twin. None: the command's default for this model.
        repeat: Make only this one of them, counted from 0.
        replica: Also train a twin with no swaps, which must equal the first run bit for bit.
        sampler: As for `rotelab.profile`. The sampled sequences are those that each twin swaps out.
        estimator: As for `rotelab.profile`. A function is scored beside the built-in estimators.
        outcomes: As for `rotelab.profile`. The truth is found for `estimator`'s outcome, or else the first.
        scoring: As for `rotelab.profile`.
        seed: Seeds the sample and the band. None: the run's.

    Returns:
        A result with `.validation` (each estimator's bias, RMSE and coverage), `.truth` and `.errors`.

    Example:
        >>> rotelab.validate(rotelab.make_run("toy-xs"), repeats=2, estimator=my_estimator).validation
    """
    require_at_least("repeats", repeats, 1)
    require_at_least("repeat", repeat, 0)
    run = prepared_run("validate", run, cache, seed)
    pages = command_pages("validate", {"model": _model_of(run)})
    repeats = repeats or pages[-1].get("repeats", ValidateConfig.repeats)
    options = profile_options("validate", run, sampler, estimator, scoring, outcomes)
    run = run.on_devices(options.scoring)
    validated = validate_run(run, options, range(repeats) if repeat is None else [repeat], replica)
    first = describe_run(validated.first.run) + describe_scoring(validated.first.scored)
    checked = [REPLICA_EQUAL] if validated.replica_checked else []
    return (
        describe_validation(validated.validation)
        + describe_example_truth(validated.examples)
        + Result(findings=checked, metrics=first.metrics, provenance=first.provenance)
        + settings_record("validate", run, **vars(options), repeats=repeats, repeat=repeat, replica=replica)
    )


def score_steps(
    run: TrainingRun,
    options: ProfileOptions,
    steps: list[int],
    on_step: Observer | None = None,
    *,
    ranks_all: bool = False,
) -> Result:
    """Scores a profile's sample at some steps, into the cache, and with `ranks_all` what `examples.all` needs."""
    sample = draw_sample(run, options)
    if ranks_all:
        require_rankable(run, sample.table, options)
    run = train(run, on_step)
    scored = score_panel(run, sample, options, steps)
    readable_tokenizer(run)  # Converting it imports torch, which the profile that follows must not need.
    finding = (
        f"The panel has {len(scored.panel):,} scores at {len(steps)} of {len(run.steps)} checkpoints. "
        f"This job computed {scored.computed:,}, and found the rest in the cache."
    )
    if ranks_all:
        finding += f" For examples.all it computed {score_all(run, sample, options, steps)[1].computed:,} more."
    return Result(findings=[finding]) + describe_scores(scored.panel) + describe_run(run) + describe_scoring(scored)


def influence_beside_truth(
    run: TrainingRun, options: ProfileOptions, solver: SolverConfig, on_step: Observer | None = None
) -> Result:
    """Estimates each sampled sequence's memorisation by influence functions, beside the truth and DiD."""
    analysis, twins = influence_of(run, options, solver, on_step)
    return describe_influence(analysis) + describe_run(twins.run) + replace(describe_scoring(twins.scored), tables={})


def profile_options(
    command: str, run: TrainingRun, sampler: Any, estimator: Any, scoring: Any, outcomes: Any = None
) -> ProfileOptions:
    """Turns a call's arguments, or a command's groups, into options. The defaults are the command's."""
    choose = sampler if callable(sampler) else None
    sampler = group_settings(command, "sampler", None if choose else sampler, for_model=_model_of(run))
    if isinstance(sampler, CustomSamplerConfig):
        choose, sampler = import_target("sampler", sampler._target_, sampler.arguments), CohortsConfig("custom")
    if not isinstance(sampler, CohortsConfig):
        raise InputError(f"{command} needs sampler=cohorts or sampler=custom, not sampler={sampler.name}")
    given = {"method": estimator} if callable(estimator) else estimator
    scoring = group_settings(command, "scoring", scoring)
    if outcomes is not None:
        require(not isinstance(outcomes, Mapping), "outcomes is a list: name one with rotelab.Outcome(function, name)")
        scoring = replace(scoring, outcomes=list(outcomes) if isinstance(outcomes, list | tuple) else [outcomes])
    return ProfileOptions(
        sampler, scoring, group_settings(command, "estimator", given, seed=run.seeds.bootstrap), choose
    )


def _model_of(run: TrainingRun) -> str:
    return run.settings.get("model", {}).get("name", "")
