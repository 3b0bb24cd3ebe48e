"""What the Python functions share: the run that they are called on, and the record of their settings."""

from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from rotelab.api.sources import default_run
from rotelab.errors import require
from rotelab.plugins import name_of
from rotelab.report.result import Result
from rotelab.runs.run import TrainingRun
from rotelab.settings.tracker import TrackerConfig
from rotelab.storage.cache import Cache


def prepared_run(command: str, run: TrainingRun | None, cache: str | Path | None, seed: int | None) -> TrainingRun:
    """The run with this cache and this seed for sampling, or the command's default toy."""
    require(seed is None or isinstance(seed, Integral), f"seed must be a whole number, not {seed!r}")
    if run is None:
        return default_run(command, seed=seed or 0, cache=cache)
    require(
        isinstance(run, TrainingRun),
        f"a run comes from rotelab.open_run or rotelab.make_run, not a {type(run).__name__}",
    )
    if cache is not None and Cache.at(cache) != run.cache:
        run = replace(run, cache=Cache.at(cache))
    return run if seed is None else replace(run, seeds=replace(run.seeds, sample=seed, bootstrap=seed))


def settings_record(command: str, run: TrainingRun, **settings: Any) -> Result:
    """A call's settings, laid out as the command's config is."""
    common = {"command": command, "cache": str(run.cache.root), "seed": run.seeds.sample, "seeds": asdict(run.seeds)}
    return Result(config=_plain(common | {"tracker": TrackerConfig(mode="none")} | run.settings | settings))


def _plain(value: Any) -> Any:
    """What YAML can hold. A function or callback is recorded by its name."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return value if value is None or np.isscalar(value) else name_of(value)
