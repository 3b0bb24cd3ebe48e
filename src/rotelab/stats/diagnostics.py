"""Tests of DiD's assumptions that need no twin. Each is a few contrasts, so each keeps its size with many cohorts."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse, special

from rotelab.stats.bands import freedom_of, variance_shares
from rotelab.stats.contrasts import lay_out_cells
from rotelab.stats.estimate import Estimate
from rotelab.stats.moments import covariance, summarise
from rotelab.stats.panel import ORIENTATION, Panel

LEADS = 3
FEWEST_CLUSTERS = 10  # In a pretended cohort.


@dataclass(frozen=True)
class Test:
    p: float
    size: float  # Of what was found, in the outcome's units, with up meaning more memorised.


@dataclass(frozen=True)
class Sensitivity:
    """A drift between a cohort and its controls, of so much a checkpoint, biases an effect by `horizon` times that."""

    effect: float
    margin: float  # Half its 95% interval.
    horizon: float

    @property
    def breakdown(self) -> float:
        return max(0.0, abs(self.effect) - self.margin) / self.horizon


@dataclass(frozen=True)
class Diagnosis:
    tests: dict[str, Test | None]  # None: the panel lacks what it needs.
    sensitivity: dict[str, Sensitivity]
    seen_drift: float | None  # The largest drift that the leads leave plausible.

    @property
    def table(self) -> pd.DataFrame:
        """A row a test: its p-value and the size of what it found, both empty if it could not be made."""
        rows = [(name, *((test.p, test.size) if test else (np.nan, np.nan))) for name, test in self.tests.items()]
        return pd.DataFrame(rows, columns=["test", "p_value", "size"])


class _Tester:
    def __init__(self, panel: Panel, outcome: str) -> None:
        self.panel, self.sign = panel, ORIENTATION.get(outcome, 1)
        self.moments = summarise(panel, outcome, calibrated=True)

    def from_weights(self, weights_KT: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array(np.pad(weights_KT, ((0, 0), (0, 1))).reshape(1, -1))

    def pooled_lags(self, control: str) -> dict[int | None, tuple[sparse.csr_array, float]]:
        """DiD's mean contrast and horizon: by lag up to 0, and under None over all treated cells."""
        panel = self.panel
        cells = lay_out_cells(panel, differenced=True, control=control, base_period="varying")
        contrasts = cells.contrast(len(panel.steps), cells.at) - cells.contrast(len(panel.steps), cells.base)
        lag = cells.at - panel.trained_at[cells.group]
        pooled = {}
        for key in (*range(-LEADS, 1), None):
            if (weights := panel.sizes[cells.group] * (lag >= 0 if key is None else lag == key)).any():
                weights = weights / weights.sum()
                pooled[key] = sparse.csr_array(weights[None]) @ contrasts, float(weights @ (cells.at - cells.base))
        return pooled

    def solve(self, contrasts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, float]:
        """Effects, their covariance matrix, and its degrees of freedom."""
        count = contrasts.shape[0]
        left, right = np.divmod(np.arange(count**2), count)
        matrix = covariance(self.moments, contrasts[left], contrasts[right]).reshape(count, count)
        freedom = freedom_of(self.moments, variance_shares(contrasts, self.panel.sizes)).min()
        return self.sign * (contrasts @ self.moments.totals), matrix, freedom

    def interval(self, contrast: sparse.csr_array) -> tuple[float, float]:
        effect, matrix, freedom = self.solve(contrast)
        return float(effect[0]), float(special.stdtrit(freedom, 0.975) * np.sqrt(max(matrix[0, 0], 0)))

    def wald(self, contrasts: sparse.csr_array) -> Test | None:
        """Hotelling's test that all are zero."""
        effects, matrix, freedom = self.solve(contrasts)
        count, left = len(effects), freedom - len(effects) + 1
        if left <= 0 or np.linalg.eigvalsh(matrix).min() <= 1e-24:
            return None
        statistic = effects @ np.linalg.solve(matrix, effects) * left / (count * freedom)
        return Test(float(special.fdtrc(count, left, statistic)), float(effects[np.abs(effects).argmax()]))


def diagnose(result: Estimate, other: Estimate | None = None) -> Diagnosis | None:
    """Of the first outcome. `other` is the estimate against the other kind of control, if there is one."""
    panel, outcome = result.panel, result.outcomes[0]
    if panel.sizes.min() < 2 or panel.trained_at[0] <= panel.first_scored[0]:
        return None
    tester = _Tester(panel, outcome)
    lags = tester.pooled_lags(result.settings.control)
    leads = [lags[lag][0] for lag in range(-LEADS, 0) if lag in lags]
    # Validation rows are the held-out rows whose likeness to the rest is most in doubt.
    doubted = _Tester(other.panel, outcome) if other and other.settings.control == "never_treated" else tester
    return Diagnosis(
        tests={
            "pretrend": tester.wald(sparse.vstack(leads, format="csr")) if leads else None,
            "placebo": _pretend_trained(panel, outcome, result.settings.seed),
            "controls": _compare_controls(doubted),
            "balance": _balance(tester),
        },
        sensitivity={
            name: Sensitivity(*tester.interval(lags[key][0]), lags[key][1])
            for name, key in (("instantaneous", 0), ("persistent", None))
        },
        seen_drift=max((abs(effect) + margin for effect, margin in map(tester.interval, leads)), default=None),
    )


def _pretend_trained(panel: Panel, outcome: str, seed: int) -> Test | None:
    """Gives half the untrained clusters a cohort at random. Without held-out rows, the latest cohorts serve."""
    first = len(panel.sizes) - 1 if panel.has_never_treated else len(panel.sizes) * 3 // 4
    start, stop = panel.first_scored[first:].max(), panel.trained_at[first]
    rows = np.arange(panel.rows()[first].start, len(panel.cluster))
    clusters, cluster = np.unique(panel.cluster[rows], return_inverse=True)
    cohorts = min(stop - start - 1, len(clusters) // (2 * FEWEST_CLUSTERS))
    if cohorts < 1:
        return None
    place = np.random.default_rng(seed).permutation(len(clusters))[cluster]
    group = np.where(place % 2, cohorts, place // 2 % cohorts)
    order, steps = np.argsort(group, kind="stable"), panel.steps[start:stop]
    pretended = replace(
        panel,
        steps=steps,
        cohorts=np.append(steps[np.linspace(1, len(steps) - 1, cohorts).round().astype(int)], np.inf),
        sizes=np.bincount(group),
        first_scored=np.zeros(cohorts + 1, int),
        sequences=panel.sequences[rows[order]],
        cluster=cluster[order],
        outcomes={outcome: panel.outcomes[outcome][rows[order], start:stop]},
    )
    tester = _Tester(pretended, outcome)
    return tester.wald(tester.pooled_lags("never_treated")[0][0])


def _compare_controls(tester: _Tester) -> Test | None:
    """The mean effect against held-out rows, less the same against not-yet-trained rows alone."""
    panel = tester.panel
    if not panel.has_never_treated or panel.first_scored.any():
        return None
    trained_at, sizes = panel.trained_at[:-1], panel.sizes[:-1]
    weights, total = np.zeros((len(panel.sizes), len(panel.steps))), 0
    for at in range(trained_at[0], trained_at[-1]):
        seen = trained_at <= at
        change = -np.bincount(trained_at[seen] - 1, sizes[seen], len(panel.steps))
        change[at] += sizes[seen].sum()
        weights += np.outer(np.append(~seen / sizes[~seen].sum(), -1 / panel.sizes[-1]), change)
        total += sizes[seen].sum()
    return tester.wald(tester.from_weights(weights / total)) if total else None


def _balance(tester: _Tester) -> Test | None:
    """At the first step: cohorts against each other (Brown and Forsythe), and all of them against held-out rows."""
    panel, moments = tester.panel, tester.moments
    scored = (panel.first_scored == 0) & np.isfinite(panel.cohorts)
    sizes, means = panel.sizes[scored], moments.means[scored, 0]
    squares = np.add.reduceat(moments.pieces[:, 0] ** 2, moments.bounds[:-1])[scored]
    expected = (1 - sizes / sizes.sum()) * squares / sizes
    tests = []
    if len(sizes) > 1 and expected.sum() > 1e-24:
        apart = means - np.average(means, weights=sizes)
        # The freedom is the design's, since estimated shares would move with the statistic.
        share = (1 - sizes / sizes.sum()) / (len(sizes) - 1)
        freedom = 1 / (share**2 / moments.freedom[scored]).sum()
        p = special.fdtrc(len(sizes) - 1, freedom, sizes @ apart**2 / expected.sum())
        tests.append(Test(float(p), tester.sign * float(apart[np.abs(apart).argmax()])))
    if panel.has_never_treated and not panel.first_scored[-1]:
        weights = np.zeros(moments.means.shape)
        weights[scored, 0], weights[-1, 0] = 1 / sizes.sum(), -1 / panel.sizes[-1]
        tests += filter(None, [tester.wald(tester.from_weights(weights))])
    worst = min(tests, key=lambda test: test.p, default=None)
    return worst and Test(1 - (1 - worst.p) ** len(tests), worst.size)
