"""`rotelab compare`"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations

import pandas as pd

from rotelab.cli.job import Job
from rotelab.comparison.settings import label, seeds_of, settings_of, varying
from rotelab.errors import InputError, require
from rotelab.extraction.analysis import LAWS, at_last_step
from rotelab.report import comparison
from rotelab.report.result import Result
from rotelab.settings.commands import CompareConfig
from rotelab.stats import across
from rotelab.stats.estimate import estimate
from rotelab.stats.laws import with_levels
from rotelab.stats.reading import QUANTITIES
from rotelab.stats.scaling import Point, share_point
from rotelab.storage.cache import digest
from rotelab.storage.finished import FinishedRun, find_folders, open_runs

SIZE_KEYS = ("model.name", "model.size", "model.path", "model.width", "model.layers", "model.heads", "others")
# Each law's own settings, and the metric that holds its level.
RUN_LAWS = {"size": (SIZE_KEYS, "parameters"), "learning_rate": (("trainer.lr",), "learning_rate")}

Points = dict[tuple[str, str, str], list[Point]]  # By law, quantity and the other settings.


class Profiled:
    """A run's profile, estimated again from its panel so that its errors can be traced to rows."""

    def __init__(self, run: FinishedRun, outcome: str) -> None:
        self.run = run
        settings = run.summary["provenance"]["estimate"] | {"outcome": outcome}
        del settings["controls"]
        try:
            self.estimate = estimate(run.table("panel"), **settings)
        except InputError as error:
            raise InputError(f"{run.folder}: {error}") from error
        self.overall, self.curve = across.measure(self.estimate)

    @cached_property
    def halves(self) -> pd.DataFrame:
        return across.halves(self.estimate)

    def point(self, quantity: str, level: float) -> Point:
        rows = _rows_of(self.run)
        errors = self.overall.errors[quantity].rename(lambda sequence: f"{rows} {sequence}")
        return Point(level, self.overall.values[quantity], errors, seeds_of(self.run))


def run(config: CompareConfig, job: Job) -> Result:
    if config.group:
        from rotelab.report.server import fetch_group

        folders = fetch_group(config.tracker, config.group, job.scratch)
    else:
        folders = [folder for folder in find_folders(str(config.runs)) if folder != job.folder.resolve()]
    found, notes = open_runs(folders)
    runs: dict[str, FinishedRun] = {}
    for each in found:
        if each.command not in ("profile", "estimate", "extract"):
            notes += [f"{each.folder} is a run of {each.command}, and is left out."] * (each.command != "compare")
        elif (same := runs.setdefault(digest([settings_of(each), seeds_of(each)]), each)) is not each:
            notes.append(f"{each.folder} repeats {same.folder}, and is left out.")
    require(len(runs) > 1, f"compare needs two different runs of profile, estimate or extract, and found {len(runs)}")

    profiles = [Profiled(each, config.outcome) for each in runs.values() if each.command != "extract"]
    extractions = [each for each in runs.values() if each.command == "extract"]
    points = _profile_points(profiles) | _extraction_points(extractions)
    results = comparison.law_results(points)
    if profiles:
        results += _profile_results(profiles, config)
    if extractions:
        keys = varying(extractions)
        tables = [(label(each, keys) or "all", _main_verdicts(each)) for each in extractions]
        results += comparison.extraction_overlays(tables)

    keys, seeds = varying(list(runs.values())), len({seeds_of(each) for each in runs.values()})
    what = ", ".join([*keys[:6], *["and more"] * (len(keys) > 6), *["the seeds"] * (seeds > 1)])
    opening = Result(
        findings=[f"{len(runs)} runs are compared. They differ in {what}."],
        notes=notes,
        provenance={"runs": {str(each.folder): each.summary["name"] for each in runs.values()}},
        inputs=[("panel", each.run.folder / "panel.parquet") for each in profiles if each.run.folder],
    )
    return opening + results


def _rows_of(run: FinishedRun) -> str:
    """Equal for runs whose sequence and passage numbers mean the same rows."""
    sampler = {key: value for key, value in settings_of(run).items() if key.startswith("sampler.")}
    sample = [sampler, seeds_of(run)[2]] if run.command == "extract" else None
    return digest([run.summary["provenance"].get("corpus"), seeds_of(run)[1], sample])


def _others(runs: Sequence[FinishedRun], own: Sequence[str]) -> Callable[[FinishedRun], str]:
    """A law is fitted only among runs that agree on every setting but its own."""
    keys = [key for key in varying(runs) if key not in own]
    return lambda run: label(run, keys)


def _profile_points(profiles: list[Profiled]) -> Points:
    points: Points = defaultdict(list)
    for law, (own, metric) in RUN_LAWS.items():
        known = [each for each in profiles if metric in each.run.summary["metrics"]]
        if known and set(own) & set(varying([each.run for each in known])):
            setting = _others([each.run for each in known], own)
            for each in known:
                for quantity in QUANTITIES:
                    point = each.point(quantity, each.run.summary["metrics"][metric])
                    points[law, quantity, setting(each.run)].append(point)
    return dict(points)


def _main_verdicts(run: FinishedRun) -> pd.DataFrame:
    table = at_last_step(run.table("extraction"))
    return table[table["model"] == table["model"].iloc[0]]


def _extraction_points(runs: list[FinishedRun]) -> Points:
    points: Points = defaultdict(list)
    for each in runs:
        table, main, rows = at_last_step(each.table("extraction")), _main_verdicts(each), _rows_of(each)
        trained = table[~table["control"] & (table["model"] != "deduplicated")]
        for law, column in LAWS.items():
            verdicts = trained if law == "size" else main
            key = law, "extractable", _others(runs, SIZE_KEYS if law == "size" else ())(each)
            for level, chosen in with_levels(verdicts, column).groupby(column):
                points[key].append(share_point(chosen, float(level), rows, seeds_of(each)))
        if "trainer.lr" in varying(runs):
            key = "learning_rate", "extractable", _others(runs, ["trainer.lr"])(each)
            points[key].append(share_point(main, each.config["trainer"]["lr"], rows, seeds_of(each)))
    return {key: own for key, own in points.items() if len({point.level for point in own}) > 1}


def _profile_results(profiles: list[Profiled], config: CompareConfig) -> Result:
    runs = [each.run for each in profiles]
    keys, several = varying(runs), len({seeds_of(run) for run in runs}) > 1
    settings: dict[str, list[Profiled]] = defaultdict(list)
    for each in sorted(profiles, key=lambda each: each.run.summary["metrics"].get("parameters", 0)):
        # Seeds are averaged, unless they are all that varies.
        settings[label(each.run, keys) or f"seeds {seeds_of(each.run)}"].append(each)
    halves = {name: _mean([each.halves for each in own]) for name, own in settings.items()}

    results = comparison.profile_overlays({name: [each.estimate for each in own] for name, own in settings.items()})
    pairs = [(a, b, *across.correlate(halves[a], halves[b])) for a, b in combinations(halves, 2)]
    results += comparison.correlation_results(
        pd.DataFrame(pairs, columns=["first", "second", "correlation", "lower", "upper"])
    )
    names = {
        id(each): name + f", seeds {seeds_of(each.run)}" * (several and bool(keys))
        for name in settings
        for each in settings[name]
    }
    fits = {names[id(each)]: across.fit_forgetting(each.curve, config.seeds.bootstrap) for each in profiles}
    results += comparison.forgetting_results(fits)
    sizes = {own[0].run.summary["metrics"].get("parameters"): halves[name] for name, own in settings.items()}
    if len(sizes) > 2 and None not in sizes and set(keys) <= set(SIZE_KEYS):
        results += comparison.prediction_results(*across.predict_largest(sizes), config.outcome)
    elif len(sizes) > 1:
        results.notes.append("Predicting the largest model's profile needs three sizes that differ in nothing else.")
    return results


def _mean(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables).groupby(level=[0, 1]).mean()
