"""Slopes per 10x of size, learning rate, duplicates or context, fitted across runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.comparison.settings import Run, varying
from rotelab.stats.combining import Measured, gather
from rotelab.stats.scaling import Fit, fit_slope

FEWEST_LEVELS = 3
# The settings that may differ between the levels of a law.
SIZE_KEYS = ("run", "others", *(f"model.{key}" for key in ("name", "size", "path", "base", "width", "layers", "heads")))
LEVEL_KEYS = {"size": SIZE_KEYS, "learning_rate": ("trainer.lr",), "duplicates": (), "context": ()}


@dataclass(frozen=True)
class Point:
    """What one run measured at one level of a law."""

    run: Run
    level: float
    measured: Measured


@dataclass(frozen=True)
class ScalingLaw:
    """One quantity against one level, among runs whose other settings are `setting`."""

    law: str
    quantity: str
    setting: str
    points: pd.DataFrame  # A row for each run and level: level, value, and lower and upper for sampling alone.
    fit: Fit | str  # Or why there is none.


def fit_laws(law: str, points: Sequence[Point]) -> list[ScalingLaw]:
    """Fits a law for each quantity, among the runs that agree on every setting but the law's own."""
    if not points:
        return []
    keys = [key for key in varying([point.run for point in points]) if key not in LEVEL_KEYS[law]]
    settings: dict[str, list[Point]] = defaultdict(list)
    for point in points:
        settings[point.run.label(keys)].append(point)
    return [fitted for setting, members in settings.items() for fitted in _fit(law, setting, members)]


def _fit(law: str, setting: str, points: Sequence[Point]) -> Iterable[ScalingLaw]:
    by_level: dict[float, dict[object, Measured]] = defaultdict(dict)
    for point in sorted(points, key=lambda point: point.level):
        # One model can be in several runs, through others=.
        by_level[point.level].setdefault((point.run.seeds, point.measured.table.to_numpy().tobytes()), point.measured)
    if not LEVEL_KEYS[law]:
        # These levels lie within runs, so each seed can give a slope of its own at those that all have.
        count = len({point.run for point in points})
        by_level = {level: runs for level, runs in by_level.items() if len(runs) == count}
    if len(by_level) < 2:
        return
    levels = np.array(list(by_level))
    for quantity, estimates in gather([list(runs.values()) for runs in by_level.values()]).items():
        values, below, above, _ = estimates.table.T
        ends = {"lower": values - below, "upper": values + above}
        table = pd.DataFrame({"level": levels[estimates.setting], "value": values, **ends})
        fit: Fit | str = f"a fit needs {FEWEST_LEVELS} levels, and there are {len(levels)}"
        if len(np.unique(estimates.setting * len(values) + estimates.seed)) < len(values):
            fit = "different models stand at one level"
        elif len(levels) >= FEWEST_LEVELS:
            fit = fit_slope(levels, estimates)
        yield ScalingLaw(law, str(quantity), setting, table, fit)
