"""Compares memorisation profiles. Each is estimated again from its panel, so that its errors can be traced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import combinations

import numpy as np
import pandas as pd

from rotelab.comparison.differences import differences_from
from rotelab.comparison.laws import LEVEL_KEYS, SIZE_KEYS, Point, ScalingLaw, fit_laws
from rotelab.comparison.settings import Run, seed_label, uses_custom_estimator, varying
from rotelab.errors import InputError
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.across import CURVES, DRAWS, Traced, trace
from rotelab.stats.combining import mean_over_seeds
from rotelab.stats.estimate import Estimate, estimate_with
from rotelab.stats.forgetting import Plateau, fit_plateau, share_kept
from rotelab.stats.maps import Prediction, banded_sum, correlate, mean_map, predict_largest
from rotelab.storage.limits import require_memory

LEVEL_METRICS = {"size": "parameters", "learning_rate": "learning_rate"}
BEYOND_CHANCE = 4  # Standard errors of a correlation between two runs' scores.


@dataclass(frozen=True)
class ProfileComparison:
    """Profiles side by side, with up meaning more memorised. Mappings are by setting, smallest model first."""

    outcome: str
    direction: str | None
    differences: pd.DataFrame
    difference_maps: dict[str, pd.DataFrame]  # Setting minus baseline: cohort, step, effect, lower, upper.
    laws: list[ScalingLaw]
    maps: dict[str, pd.DataFrame]
    curves: dict[str, dict[str, pd.DataFrame]]  # By quantity and setting: value, lower, upper at each level.
    correlations: pd.DataFrame  # first, second, correlation, lower, upper, pearson
    retention: pd.DataFrame  # run, lag, kept, lower, upper
    plateaus: dict[str, Plateau | str]  # By run, or why there is none.
    prediction: Prediction | str | None
    notes: list[str]


def compare_profiles(settings: Mapping[str, list[Run]], baseline: str, outcome: str, seed: int) -> ProfileComparison:
    """Compares runs of `profile` and `estimate`. `settings` holds each setting's runs, and `seed` seeds the draws."""
    settings = dict(sorted(settings.items(), key=lambda item: _metric(item[1][0], "size") or 0))
    runs = [run for members in settings.values() for run in members]
    traced, direction = _trace_all(runs, outcome, seed)
    grouped = {label: [traced[run] for run in members] for label, members in settings.items()}
    maps = {label: [profile.map for profile in members] for label, members in grouped.items()}
    means = {label: mean_map(members) for label, members in maps.items()}

    differences = differences_from(
        baseline, {label: [p.overall for p in members] for label, members in grouped.items()}
    )
    notes = [
        f"{run.name} used your own estimator, whose errors cannot be traced. Its panel is compared by DiD."
        for run in runs
        if uses_custom_estimator(run.source)
    ]
    for label in differences["run"].unique():
        if not means[label].cells.index.equals(means[baseline].cells.index):
            differences = differences[(differences["run"] != label) | (differences["quantity"] != "persistent")]
            notes.append(
                f"{label} and {baseline} have different cells. Each mean is over its own run's cohorts and "
                "checkpoints, and their persistent means, which depend most on those, are not compared."
            )
    pairs = [(a, b, *correlate(means[a], means[b])) for a, b in combinations(means, 2)]
    kept = {label: share_kept([profile.forgetting for profile in members]) for label, members in grouped.items()}
    return ProfileComparison(
        outcome=outcome,
        direction=direction,
        differences=differences.reset_index(drop=True),
        difference_maps={
            label: banded_sum([maps[label], maps[baseline]], [1, -1]) for label in maps if label != baseline
        },
        laws=[fitted for law in LEVEL_METRICS for fitted in fit_laws(law, _points(law, traced))],
        maps={label: banded_sum([members], [1]) for label, members in maps.items()},
        curves={
            name: {label: mean_over_seeds([p.curves[name] for p in members]) for label, members in grouped.items()}
            for name in CURVES
        },
        correlations=pd.DataFrame(
            [(a, b, *true, pearson) for a, b, true, pearson in pairs],
            columns=["first", "second", "correlation", "lower", "upper", "pearson"],
        ),
        retention=pd.DataFrame(
            [(label, lag, *share) for label, (lag, share) in kept.items() if not np.isnan(share.value)],
            columns=["run", "lag", "kept", "lower", "upper"],
        ),
        plateaus={
            f"{label} ({seed_label(run)})" if len(members) > 1 else label: fit_plateau(traced[run].forgetting)
            for label, members in settings.items()
            for run in members
        },
        prediction=_prediction(settings, means),
        notes=notes,
    )


def _metric(run: Run, law: str) -> float | None:
    return run.source.summary["metrics"].get(LEVEL_METRICS[law])


def _points(law: str, traced: Mapping[Run, Traced]) -> list[Point]:
    levels = {run: level for run in traced if (level := _metric(run, law))}
    if not levels or not set(LEVEL_KEYS[law]) & set(varying(list(levels))):
        return []
    return [Point(run, level, traced[run].overall) for run, level in levels.items()]


def _prediction(settings: Mapping[str, list[Run]], means: Mapping) -> Prediction | str | None:
    sizes = {_metric(members[0], "size") or 0: means[label] for label, members in settings.items()}
    if len(sizes) < 2:
        return None
    only_size = set(varying([members[0] for members in settings.values()])) <= set(SIZE_KEYS)
    if len(sizes) < max(3, len(settings)) or 0 in sizes or not only_size:
        return "it needs three sizes that differ in nothing else"
    return predict_largest(sizes)


def _trace_all(runs: Sequence[Run], outcome: str, seed: int) -> tuple[dict[Run, Traced], str | None]:
    """Returns each run's traced profile, and the outcome's direction. A run takes the sample of one that it shares."""
    traced: dict[Run, Traced] = {}
    scores: dict[Run, pd.Series] = {}
    directions = set()
    for number, run in enumerate(runs):
        panel = run.source.table("panel")
        estimate = _estimate(run, panel, outcome)
        count = len(estimate.cells) * len(runs)
        require_memory(4 * DRAWS * count, f"a comparison of {count:,} cells", "compare fewer runs or checkpoints")
        scores[run] = _sequence_scores(panel, outcome)
        shared = (other for other in traced if _same_corpus(run, other) or _go_together(scores[run], scores[other]))
        sample = next((traced[other].overall.sample for other in shared), number)
        traced[run] = trace(estimate, sample, run.seeds, seed)
        directions.add(estimate.direction(outcome))
    if len(directions) > 1:
        raise InputError(f"the runs disagree on whether a higher {outcome} means more memorised")
    return traced, directions.pop()


def _estimate(run: Run, panel: pd.DataFrame, outcome: str) -> Estimate:
    recorded = run.source.summary["provenance"].get("estimate", {})
    options = {option.name: recorded[option.name] for option in fields(EstimatorConfig) if option.name in recorded}
    if uses_custom_estimator(run.source):
        del options["method"]
    options.update(outcome=outcome, draws=0)
    try:
        return estimate_with(panel, EstimatorConfig(**options))
    except InputError as error:
        raise InputError(f"{run.name}: {error}") from error


def _same_corpus(first: Run, second: Run) -> bool:
    """Tells whether both runs number the sequences of one corpus, as the digest of its contents shows."""
    corpora = [run.source.summary["provenance"].get("corpus", {}) for run in (first, second)]
    digests = {corpus.get("digest") or corpus.get("source") for corpus in corpora}
    return len(digests) == 1 and None not in digests


def _sequence_scores(panel: pd.DataFrame, outcome: str) -> pd.Series:
    """Returns how far each sequence's scores lie from its cohort's, on average."""
    scores = pd.to_numeric(panel[outcome]).astype(float)
    centred = scores - scores.groupby([panel["cohort"], panel["step"]], dropna=False).transform("mean")
    return centred.groupby(panel["sequence"]).mean().rename(str)


def _go_together(first: pd.Series, second: pd.Series) -> bool:
    """Tells whether equal ids mean equal sequences, which a panel shows only by scoring them alike.

    Pairing runs that are in fact independent leaves an interval valid, so a rare mistake here does no harm.
    """
    both = pd.concat([first, second], axis=1, join="inner")
    if len(both) < 10 or not both.std().all():
        return False
    return bool(both.corr().iloc[0, 1] > np.tanh(BEYOND_CHANCE / np.sqrt(len(both) - 3)))
