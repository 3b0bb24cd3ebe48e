"""Describes estimators beside the retrained truth."""

import numpy as np

from rotelab.profiling.validation import Validation
from rotelab.report.profile_figures import heat_maps, memorisation_label
from rotelab.report.result import Exhibit, Result
from rotelab.stats.reading import oriented


def describe_validation(validation: Validation) -> Result:
    """Turns each estimator's errors into findings, maps, tables and metrics."""
    outcome, scores, checks, alarms = validation.outcome, validation.scores, validation.checks, validation.alarms
    (effect, effect_se), (placebo, placebo_se) = validation.instantaneous, validation.placebo
    findings = [
        f"Over {validation.repeats} runs and their twins, the true instantaneous effect averages {effect:.3g}"
        f"{_error(effect_se)}. The truth's own placebo cells average {placebo:+.2g}{_error(placebo_se)}.",
        *(
            f"{row.estimator} has a bias of {row.bias:+.2g}{_error(row.bias_se)} and an RMSE of {row.rmse:.2g}, and "
            f"its pointwise 95% intervals cover the truth in {row.coverage:.0%} of cells."
            for row in scores.itertuples()
        ),
    ]
    counts = ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in alarms.items())
    findings.append(f"Alarms of each diagnostic, in {len(checks)} panels: {counts}.")

    exhibits = [Exhibit("estimators", "Estimators", "Paired errors over the treated cells of all runs.", table=scores)]
    for name, mean in validation.mean_cells.groupby("estimator", sort=False):
        mean = mean.assign(outcome=outcome, lower=np.nan, upper=np.nan)
        maps = {
            "Truth": mean.assign(effect=mean["truth"]),
            str(name): mean,
            f"{name} minus the truth": mean.assign(effect=mean["effect"] - mean["truth"]),
        }
        figure = heat_maps(
            {title: oriented(table, outcome) for title, table in maps.items()}, memorisation_label(outcome)
        )
        exhibits.append(Exhibit(f"truth-{name}", f"{name} against the truth", "Means over the runs.", figure))

    metrics = {"truth/instantaneous": effect, "truth/placebo": placebo, "truth/placebo_se": placebo_se}
    for row in scores.to_dict("records"):
        metrics |= {f"{row['estimator']}/{key}": row[key] for key in ("bias", "bias_se", "rmse", "coverage")}
    metrics |= (alarms / len(checks)).add_prefix("alarms/").to_dict()
    tables = {"truth": validation.truth, "validation": scores, "errors": validation.errors, "diagnostics": checks}
    return Result(findings=findings, exhibits=exhibits, tables=tables, metrics=metrics)


def _error(se: float) -> str:
    return "" if np.isnan(se) else f" (standard error {se:.2g})"
