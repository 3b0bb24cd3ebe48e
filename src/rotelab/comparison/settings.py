"""Which settings tell finished runs apart, and which runs are seeds of one setting."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rotelab.errors import require
from rotelab.settings.commands import CommandConfig
from rotelab.storage.finished import FinishedRun
from rotelab.storage.folders import flatten, plain

# Settings that do not bear on a comparison, or that only say where a run's inputs were.
IMMATERIAL = (
    *("out", "cache", "tracker", "then_compare", "corpus.path", "trainer.accelerator"),
    *("scoring.batch_size", "scoring.devices", "scoring.outcomes"),
)
SEEDS = ("seed", "seeds", "model.seed", "estimator.seed")
CUSTOM_ESTIMATOR = ("estimator._target_", "estimator.arguments")
UNSET = "None"
SCORES = "their scores"  # Stands in for whatever differs between runs whose settings and seeds look alike.


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run with its settings, which leave out seeds and all that does not bear on its numbers."""

    source: FinishedRun
    settings: dict[str, str]
    seeds: tuple[object, ...]

    @property
    def name(self) -> str:
        """Its folder, or the name that it was given."""
        return self.source.name

    @property
    def is_extraction(self) -> bool:
        """Whether it holds an extraction, and not a profile."""
        return self.source.command == "extract"

    @property
    def table_name(self) -> str:
        """The table that all its numbers come from."""
        return "extraction" if self.is_extraction else "panel"

    def label(self, keys: Sequence[str]) -> str:
        """Returns its values of some settings, such as "toy-s, trainer.lr=0.001"."""
        values = {key: self.settings.get(key, UNSET) for key in keys}
        return ", ".join(value if key in ("model.name", SCORES) else f"{key}={value}" for key, value in values.items())


def distinct_runs(finished: Sequence[FinishedRun]) -> tuple[list[Run], list[str]]:
    """Returns the runs in the order given, and a note for each that repeats an earlier one.

    A repeat has the same settings, seeds and scores. Runs that look alike but hold other scores, as two panels at one
    path do, become settings of their own.
    """
    finished = _named_apart(list(finished))
    corpora = _corpora(finished)
    settings = _completed(
        [_settings(run) | {"corpus.content": name} for run, name in zip(finished, corpora, strict=True)]
    )
    alike: dict[tuple, list[Run]] = defaultdict(list)
    runs, notes = [], []
    for run in map(Run, finished, settings, map(_seeds, finished), strict=True):
        earlier = alike[tuple(run.settings.values()), run.seeds]
        if same := next((other for other in earlier if _same_scores(run, other)), None):
            notes.append(f"{run.name} repeats {same.name}, and is left out.")
        else:
            earlier.append(run)
            runs.append(run)
    mixed = {values for (values, _), members in alike.items() if len(members) > 1}
    return [
        replace(run, settings=run.settings | {SCORES: run.name if tuple(run.settings.values()) in mixed else ""})
        for run in runs
    ], notes


def varying(runs: Sequence[Run]) -> list[str]:
    """Returns the settings that differ. A model's name stands for its shape."""
    table = pd.DataFrame([run.settings for run in runs])
    keys = [key for key in table if table[key].nunique() > 1]
    if "model.name" in keys and table["model.name"].nunique() == len(table.filter(regex=r"^model\.").drop_duplicates()):
        keys = [key for key in keys if key == "model.name" or not key.startswith("model.")]
    return keys


def by_setting(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Groups runs under their settings' label. Seeds stand alone if they are all that varies."""
    keys, groups = varying(runs), defaultdict(list)
    for run in runs:
        groups[run.label(keys).strip(", ") or seed_label(run)].append(run)
    return dict(groups)


def seed_label(run: Run) -> str:
    """Returns "seed 1", or all the run's seeds where they differ."""
    seeds = [str(seed) for seed in run.seeds if seed is not None]
    return f"seed {seeds[0]}" if len(set(seeds)) == 1 else f"seeds {'/'.join(seeds)}"


def settings_named(name: str, settings: dict[str, list[Run]]) -> list[str]:
    """Returns the labels of the settings that a user may mean: by a run's folder, a label, or a part of one."""
    folder = Path(name).expanduser().resolve()
    for means in (
        lambda label, run: name in (label, run.name) or folder == run.source.folder,
        lambda label, run: name == Path(run.name).name,
        lambda label, run: any(name in (part, part.partition("=")[2]) for part in label.split(", ")),
    ):
        if labels := [label for label, runs in settings.items() if any(means(label, run) for run in runs)]:
            require(len(labels) == 1, f"baseline={name} could be any of: {'; '.join(labels)}")
            return labels
    return []


def _named_apart(runs: list[FinishedRun]) -> list[FinishedRun]:
    counts = Counter(run.name for run in runs)
    return [replace(run, name=f"{run.name} #{at}") if counts[run.name] > 1 else run for at, run in enumerate(runs, 1)]


def uses_custom_estimator(run: FinishedRun) -> bool:
    """Tells whether the run's estimator was the user's own, which a comparison must not call."""
    return run.summary["provenance"].get("estimate", {}).get("method") == "custom"


def _settings(run: FinishedRun) -> dict[str, str]:
    left_out = tuple(f"{key}." for key in (*IMMATERIAL, *SEEDS, *CUSTOM_ESTIMATOR))
    settings = {key: str(value) for key, value in flatten(plain(run.config)) if not f"{key}.".startswith(left_out)}
    if uses_custom_estimator(run):
        settings["estimator.method"] = "did"
    return settings


def _corpora(runs: Sequence[FinishedRun]) -> list[str]:
    """Names each run's corpus by the digest of its contents, or all by their paths if one has no digest."""
    origins = [run.summary["provenance"].get("corpus") or {"source": None} for run in runs]
    if all("source" in origin for origin in origins):
        return [str(origin["source"]) for origin in origins]
    return [str(run.config.get("corpus", {}).get("path")) for run in runs]


def _seeds(run: FinishedRun) -> tuple[object, ...]:
    seeds = run.config.get("seeds") or {}
    return (*(seeds.get(name) for name in ("weights", "order", "sample")), run.config.get("model", {}).get("seed"))


def _completed(settings: list[dict[str, str]]) -> list[dict[str, str]]:
    """Gives all runs the same keys. One that lacks a key, as it was stored before the key existed, had its default."""
    filled = {}
    for key in dict.fromkeys(key for run in settings for key in run):
        defaults = sorted({run[key] for run in settings if key in run} & _defaults(key))
        filled[key] = defaults[0] if defaults else UNSET
    return [filled | run for run in settings]


def _defaults(key: str) -> set[str]:
    """Returns a dotted key's default in each command and kind of group that has it."""
    types: list[object] = [CommandConfig]
    for name in key.split("."):
        kinds = [kind for base in types if isinstance(base, type) for kind in _with_subclasses(base)]
        options = [option for kind in kinds if is_dataclass(kind) for option in fields(kind) if option.name == name]
        types = list({option.type for option in options if is_dataclass(option.type)})
    return {str(option.default_factory() if callable(option.default_factory) else option.default) for option in options}


def _with_subclasses(base: type) -> list[type]:
    children: list[type] = base.__subclasses__()
    return [base, *(kind for child in children for kind in _with_subclasses(child))]


def _same_scores(first: Run, second: Run) -> bool:
    tables = [run.source.table(run.table_name) for run in (first, second)]
    columns = tables[0].columns.intersection(tables[1].columns)
    a, b = (table[columns].reset_index(drop=True) for table in tables)
    scores = a.select_dtypes(float).columns.intersection(b.select_dtypes(float).columns)
    return (
        a.drop(columns=scores).astype(str).equals(b.drop(columns=scores).astype(str))
        and len(a) == len(b)
        and np.allclose(a[scores].astype(float), b[scores].astype(float), rtol=1e-6, atol=0, equal_nan=True)
    )
