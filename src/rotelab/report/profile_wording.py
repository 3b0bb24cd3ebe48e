"""Puts a profile's estimates into sentences and key figures."""

import pandas as pd

from rotelab.profiling.analysis import PanelAnalysis, Signs, count_signs
from rotelab.report.key_figures import KeyFigure
from rotelab.report.units import change_and_unit
from rotelab.report.wording import format_bounds, format_count, format_number
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import QUANTITIES, overall

METHODS = {
    "did": "difference in differences",
    "adjusted": "difference in differences with covariates",
    "diff": "difference in means",
    "efficient": "Roth and Sant'Anna's efficient method",
}


def noun_of(result: Estimate) -> str:
    """Returns what the estimate may be called. Where its outcome's direction is unknown, that is not memorisation."""
    return "memorisation" if result.direction(result.outcomes[0]) else "effect"


def mean_effects(result: Estimate) -> dict[str, KeyFigure]:
    """Returns the instantaneous, persistent and residual means of the first outcome."""
    outcome = result.outcomes[0]
    change, unit = change_and_unit(outcome, result.direction(outcome))
    meanings = {
        "instantaneous": "just after a sequence is trained on",
        "persistent": "averaged from then to the end of training",
        "residual": f"what is left at step {result.cells['step'].max():,}",
    }
    figures = {}
    for name, aggregation in QUANTITIES.items():
        row = overall(result, outcome, aggregation)
        label, value = f"{name.capitalize()} {noun_of(result)}", format_number(row["effect"])
        figures[name] = KeyFigure(label, value, unit, _spread(result, row), meanings[name], change)
    return figures


def _spread(result: Estimate, row: pd.Series) -> str:
    if row["se"] > 0:
        return (
            format_bounds(row["lower"], row["upper"]) if pd.notna(row["lower"]) else f"standard error {row['se']:.2g}"
        )
    if pd.isna(row["se"]) and result.settings.is_custom:
        return "the estimator gives no standard error"
    return "no interval, as it does not vary between sequences"


def headlines(result: Estimate) -> dict[str, str]:
    """Returns a sentence on each of the three means."""
    counts = dict(zip(("instantaneous", "residual"), count_signs(result), strict=True))
    sentences = {}
    for name, mean in mean_effects(result).items():
        label = mean.label if result.direction(result.outcomes[0]) else f"The {mean.label.lower()}"
        sentences[name] = f"{label}, {mean.meaning}, is {mean.amount}."
        if name in counts and counts[name].cohorts:
            sentences[name] += f" It is clearly {cohort_counts(counts[name])}."
    return sentences


def cohort_counts(signs: Signs) -> str:
    """Says in how many cohorts the simultaneous band excludes zero."""
    count = f"above zero in {signs.above} of {format_count(signs.cohorts, 'cohort')}"
    return f"{count} and below zero in {signs.below}" if signs.below else count


def patterns(analysis: PanelAnalysis) -> dict[str, str]:
    """Returns what else the profile shows, by the name of the exhibit that each sentence belongs to."""
    sentences = {}
    if lasting := analysis.persistence:
        cohorts = f"{lasting.cohorts} cohorts that were" if lasting.cohorts > 1 else "one cohort that was"
        later = f"{lasting.lag} more checkpoints" if lasting.lag > 1 else "one more checkpoint"
        sentences["persistence"] = (
            f"In the {cohorts} followed for {later}, the mean effect went from {format_number(lasting.first)} to "
            f"{format_number(lasting.later)} in that time."
        )
    if analysis.learning_rate_correlation is not None:
        sentences["instantaneous"] = (
            "Across cohorts, the instantaneous effect has a correlation of "
            f"{analysis.learning_rate_correlation:.2f} with the learning rate."
        )
    if analysis.placebo_cells:
        sentences["placebos"] = (
            f"Placebo cells, measured before training, that differ from zero: {analysis.failed_placebo_cells:,} of "
            f"{analysis.placebo_cells:,}."
        )
    return sentences


def method(result: Estimate) -> str:
    """Says how the estimates were made, and from what."""
    settings = result.settings
    sample = f"{result.panel.sizes.sum():,} sequences at {len(result.panel.steps)} checkpoints"
    if settings.is_custom:
        return (
            f"These are estimates by the custom estimator {settings.name}, from {sample}. Its covariances are "
            "unknown, so intervals allow for the worst case, and are right if its standard errors are."
        )
    clustered = "" if settings.cluster == "none" else f", with errors clustered by {settings.cluster}"
    return f"These are estimates by {METHODS[settings.method]} against {result.controls}, from {sample}{clustered}."
