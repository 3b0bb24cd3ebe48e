"""What a case of the coverage benchmark is, and how one is run. The tests run the same cases small."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Case:
    """A simulated situation whose truth is known.

    `trial` simulates it once, and says for each kind of interval whether that held the truth: True or False, the
    share that did where there are several, or None where rotelab printed none.
    """

    name: str
    trial: Callable[[np.random.Generator], Mapping[str, float | None]]
    trials: int = 300

    def run(self, trials: int | None = None, seed: int = 0) -> pd.DataFrame:
        """Returns, for each kind of interval, its `coverage` where it was printed and the share `printed`."""
        key = zlib.crc32(self.name.encode())
        held = [self.trial(np.random.default_rng([seed, key, number])) for number in range(trials or self.trials)]
        table = pd.DataFrame(held).astype(float)
        return pd.DataFrame({"coverage": table.mean(), "printed": table.notna().mean(), "trials": len(table)})


def covers(lower, upper, truth):
    """Returns the share of the intervals that hold their truth, or None if there are none (NaN)."""
    lower, upper, truth = np.broadcast_arrays(*(np.asarray(values, float) for values in (lower, upper, truth)))
    printed = ~(np.isnan(lower) | np.isnan(upper))
    return float(((lower <= truth + 1e-12) & (truth - 1e-12 <= upper))[printed].mean()) if printed.any() else None
