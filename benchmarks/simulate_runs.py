"""Simulated finished runs whose true effects are known, shared by the benchmarks and the tests."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.storage.finished import FinishedRun

EVEN_STEPS = tuple(range(0, 401, 50))
LOG_STEPS = (0, *(2**power for power in range(10)))


def finished(name, table, seed=0, metrics=None, corpus=None, control="auto", **config):
    """Returns a run in memory that holds a panel, or an extraction's table."""
    command, table_name = ("extract", "extraction") if "extractable" in table else ("estimate", "panel")
    provenance = {"estimate": {"control": control}} | ({"corpus": corpus} if corpus else {})
    config |= {"command": command, "seeds": dict.fromkeys(["weights", "order", "sample"], seed)}
    summary = {"command": command, "metrics": metrics or {}, "provenance": provenance}
    return FinishedRun(name, config, summary, {table_name: table})


@dataclass(frozen=True)
class Panels:
    """A kind of panel, with a cohort at each step but the first. Arrays are sequences by steps."""

    steps: tuple[int, ...] = EVEN_STEPS
    sequences: int = 60  # Of each cohort.
    held_out: int = 200
    batches: int = 20  # Of each cohort.
    noise: float = 0.1
    untrained_noise: float = 0.0  # More at step 0, which is the first cohort's base.
    skewed: bool = False

    @property
    def cohort(self):
        return np.append(np.repeat(self.steps[1:], self.sequences), np.full(self.held_out, np.nan))

    @property
    def batch(self):
        index = np.arange(len(self.cohort))
        return np.where(np.isnan(self.cohort), np.nan, index // (self.sequences // self.batches))

    def errors(self, rng):
        """Draws what sequences add to a run's scores: a level, a random walk, noise, and their batch's effect."""
        shape = (len(self.cohort), len(self.steps))
        white = rng.exponential(size=shape) - 1 if self.skewed else rng.standard_normal(shape)
        errors = 0.6 * white + 0.5 * rng.standard_normal(shape).cumsum(axis=1) + 3 * rng.standard_normal((shape[0], 1))
        trained = ~np.isnan(self.batch)
        errors[trained] += 0.3 * rng.standard_normal(shape)[self.batch[trained].astype(int)]
        errors *= self.noise
        errors[:, 0] += self.untrained_noise * rng.standard_normal(shape[0])
        return errors

    def effects(self, effect):
        """Returns `effect(cohort, lag)` after training, and zero before it, as cohorts by steps."""
        cohort = np.array(self.steps[1:], float)[:, None]
        lag = np.array(self.steps) - cohort
        return np.where(lag >= 0, effect(cohort, np.maximum(lag, 0)), 0)

    def panel(self, effects, errors, strength=1):
        """Returns the long panel. `strength` scales each sequence's effect."""
        trained = np.pad(np.repeat(effects, self.sequences, axis=0), ((0, self.held_out), (0, 0)))
        count, steps = errors.shape
        return pd.DataFrame(
            {
                "sequence": np.repeat(np.arange(count), steps),
                "step": np.tile(self.steps, count),
                "cohort": np.repeat(self.cohort, steps),
                "batch": np.repeat(self.batch, steps),
                "loglik": (errors + strength * trained + np.log1p(self.steps)).ravel(),
            }
        )


def tries(passage, extractable, **columns):
    """Returns an extraction's table, for a sample that is not uniform unless `columns` says so."""
    table = pd.DataFrame({"sequence": np.arange(len(passage)), "passage": passage, "extractable": extractable})
    fixed = {"model": "model", "step": 1, "control": False, "parameters": 1000, "degenerate": False, "uniform": False}
    return table.assign(**fixed | {"context": 50, "suffix": 50, "bucket": 1} | columns)
