"""Tests single sequences: a conformal p-value against the controls, and Benjamini and Hochberg's q-value.

Under a random order, a sequence on which training had no effect is exchangeable with the controls, so its rank among
them is uniform. Ranking raw changes would hand the small p-values to the noisiest sequences. So each change is first
centred and scaled by what the controls say of sequences like it, from facts that training on it cannot have touched.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from rotelab.stats.auc import share_below
from rotelab.stats.changes import Contrast, contrasts
from rotelab.stats.directions import sign_of
from rotelab.stats.panel import Panel

CONTROLS_PER_COEFFICIENT = 25
HISTORY = 8  # The most earlier changes that show how noisy a sequence is.
BATCH_LEVEL = 0.05  # Of the test that finds a batch effect.
BATCH_CONFIDENCE = 0.8  # Its size is taken at this upper limit, as too small a one costs more than too large.
CLIP = 2  # Standard deviations. Memorised sequences must not hide a batch effect.
SD_PER_MAD = 1.4826

Residuals = tuple[np.ndarray, np.ndarray]  # Of a cohort's sequences, and of its controls.


def judge_sequences(
    panel: Panel, control: str, direction: str | None, lengths: np.ndarray | None, *, final: bool, seed: int = 0
) -> pd.DataFrame:
    """Tests each trained sequence for an effect on the panel's first outcome.

    Args:
        panel: The scores.
        control: never_treated or not_yet_treated.
        direction: Which way is more memorised. None gives a two-sided test.
        lengths: Each sequence's number of targets, if they are known.
        final: Whether to test at the last checkpoint, and not at each sequence's first.
        seed: Seeds the batch effects that controls are given, where trained sequences have more than they do.

    Returns:
        A row for each of the panel's sequences, empty where it has no test. `effect` is its change since its base
        minus the controls' mean change, `z` the calibrated change, with up meaning more memorised, and `p_value`
        and `q_value` are as above. `wins` is the share of controls that it beats before they get any batch effect.
    """
    values, sign = next(iter(panel.outcomes.values())), sign_of(direction)
    compared = list(contrasts(panel, control, final=final))
    effect, z, p, wins = np.full((4, len(values)), np.nan)
    residuals = []
    for contrast in compared:
        trained, controls = contrast.changes(values)
        effect[contrast.trained] = trained - controls.mean()
        expected = _ControlFit(contrast, _features(panel, contrast, lengths, moves=True)).predict(controls)
        residuals.append((sign * (trained - expected[0]), sign * (controls - expected[1])))
    excess = _excess_batch_effect(panel, compared, residuals)
    batch_effects = excess * np.random.default_rng(seed).standard_normal(len(values))
    for contrast, (trained, controls) in zip(compared, residuals, strict=True):
        fit = _ControlFit(contrast, _features(panel, contrast, lengths, moves=False))
        ours, theirs = fit.standardise(trained, controls)
        wins[contrast.trained] = share_below(ours, np.sort(theirs))
        if excess:
            noise = _unit(trained, controls) * batch_effects[contrast.controls]
            ours, theirs = fit.standardise(trained, controls + noise)
        z[contrast.trained] = ours
        p[contrast.trained] = conformal_p(ours, theirs) if direction else conformal_p(abs(ours), abs(theirs))
    return pd.DataFrame({"effect": effect, "z": z, "p_value": p, "q_value": q_values(p), "wins": wins})


def conformal_p(scores: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Returns the share of the controls, and of the sequence itself, that score at least as high as each one."""
    return (1 + len(controls) - np.searchsorted(np.sort(controls), scores)) / (1 + len(controls))


def q_values(p: np.ndarray) -> np.ndarray:
    """Returns the lowest false discovery rate at which Benjamini and Hochberg list each p-value. NaN is no test."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))][::-1]
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(p[order] * len(order) / np.arange(len(order), 0, -1))
    return q


class _ControlFit:
    """Least squares on the controls. A control is predicted from the others only, just as a trained sequence is."""

    def __init__(self, contrast: Contrast, features: list[np.ndarray]) -> None:
        count = len(contrast.controls)
        features = [feature for feature in features if np.ptp(feature[:count]) > 1e-9 * abs(feature).max()]
        columns = [
            (feature - feature[:count].mean()) / feature[:count].std()
            for feature in features[: max(0, count // CONTROLS_PER_COEFFICIENT - 1)]
        ]
        design = np.column_stack([np.ones(count + len(contrast.trained)), *columns])
        self.controls, self.trained = design[:count], design[count:]
        # The small ridge keeps leverages below 1, where a feature singles out one control.
        self.solver = np.linalg.inv(self.controls.T @ self.controls + 1e-3 * np.eye(design.shape[1])) @ self.controls.T
        self.leverage = np.einsum("nf,fn->n", self.controls, self.solver)

    def predict(self, values: np.ndarray) -> Residuals:
        """Returns the predictions for the trained sequences and for the controls, whose `values` are given."""
        centre = values.mean()
        coefficients = self.solver @ (values - centre)
        left_out = (self.controls @ coefficients - self.leverage * (values - centre)) / (1 - self.leverage)
        return centre + self.trained @ coefficients, centre + left_out

    def standardise(self, trained: np.ndarray, controls: np.ndarray) -> Residuals:
        """Divides residuals by the size that is usual for such a sequence, and then by the controls' spread."""
        if not controls.any():
            return trained, controls
        for _ in range(2):  # The floor under the logarithm flattens the first fit, and the second makes up for it.
            fitted = self.predict(np.log(abs(controls) + 0.1 * abs(controls).mean()))
            limits = np.quantile(fitted[1], [0.005, 0.995])
            trained = trained / np.exp(np.clip(fitted[0], *limits))
            controls = controls / np.exp(np.clip(fitted[1], *limits))
        spread = np.sqrt(np.mean(controls**2))
        return trained / spread, controls / spread


def _features(panel: Panel, contrast: Contrast, lengths: np.ndarray | None, *, moves: bool) -> list[np.ndarray]:
    """What is known of the controls and then the trained sequences by their base, the most telling first.

    `moves` adds which way each has moved. That predicts its next change, but not its noise.
    """
    rows, count = np.concatenate([contrast.controls, contrast.trained]), len(contrast.controls)
    main, *others = panel.outcomes.values()
    levels = main[np.ix_(rows, contrast.history[-HISTORY - 1 :])]
    features = [] if lengths is None else [np.log(lengths[rows])]
    features.append(levels[:, -1])
    if levels.shape[1] > 1:
        changes = np.diff(levels)
        changes -= changes[:count].mean(axis=0)
        sizes = abs(changes[:count]).mean(axis=0)
        if moves:
            features.append(changes[:, -1])
        features.append(np.log(0.1 + (abs(changes) / np.where(sizes > 0, sizes, 1)).mean(axis=1)))
    if moves and levels.shape[1] > 2:
        features.append(levels[:, :-2].mean(axis=1))
    return [*features, *(values[rows, contrast.base] for values in others), *panel.covariates[rows].T]


def _excess_batch_effect(panel: Panel, compared: Sequence[Contrast], residuals: Sequence[Residuals]) -> float:
    """The standard deviation of what trained batch-mates share beyond what controls do, in `_unit`s."""
    trained, controls = [], []
    for contrast, (ours, theirs) in zip(compared, residuals, strict=True):
        if spread := _unit(ours, theirs):
            trained.append((ours / spread, panel.cluster[contrast.trained]))
            controls.append((theirs / spread, panel.cluster[contrast.controls]))
    shared = _batch_variance(trained, BATCH_CONFIDENCE)
    return float(np.sqrt(max(0, shared - _batch_variance(controls, 0.5)))) if shared else 0.0


def _batch_variance(cohorts: Sequence[tuple[np.ndarray, np.ndarray]], confidence: float) -> float:
    """An upper limit on the variance between a cohort's batches, by ANOVA. 0 unless that is significant."""
    between = within = between_dof = within_dof = weight = 0.0
    for values, labels in cohorts:
        batch = pd.factorize(labels)[0]
        sizes, centred = np.bincount(batch), values - np.median(values)
        if not 1 < len(sizes) < len(values) or not (limit := CLIP * _spread(values)):
            continue
        clipped = np.clip(centred, -limit, limit) / np.mean(abs(centred) < limit)  # This undoes the clip's shrinking.
        means = np.bincount(batch, clipped) / sizes
        between += sizes @ (means - clipped.mean()) ** 2
        within += ((clipped - means[batch]) ** 2).sum()
        between_dof, within_dof = between_dof + len(sizes) - 1, within_dof + len(values) - len(sizes)
        weight += len(values) - sizes @ sizes / len(values)
    if not within or special.fdtrc(between_dof, within_dof, between / between_dof * within_dof / within) > BATCH_LEVEL:
        return 0.0
    return (between / special.chdtri(between_dof, confidence) - within / within_dof) * between_dof / weight


def _unit(trained: np.ndarray, controls: np.ndarray) -> float:
    """A cohort's scale. By the controls' spread alone, one whose controls hardly move would outweigh all others."""
    return max(_spread(trained), _spread(controls))


def _spread(values: np.ndarray) -> float:
    return float(SD_PER_MAD * np.median(abs(values - np.median(values))))
