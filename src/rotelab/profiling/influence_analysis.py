"""Sets influence functions beside the twin's truth and DiD's residual effect."""

from dataclasses import dataclass

import pandas as pd

from rotelab.stats.basics import t_margin
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import levels


@dataclass(frozen=True)
class InfluenceAnalysis:
    """Three answers at the last checkpoint, named truth, did and influence."""

    table: pd.DataFrame  # A row for each sequence.
    curves: dict[str, pd.DataFrame]  # By cohort: effect, and its pointwise interval from lower to upper.
    by_cohort: pd.DataFrame  # Each answer's effect.
    means: pd.Series  # Over cohorts.
    correlations: pd.Series  # With the truth, across cohorts.
    sequence_correlation: float  # Spearman's, of influence with run minus twin.
    residual: float  # The largest share of its residual that a solve left.


def analyse_influence(table: pd.DataFrame, truth: pd.DataFrame, did: Estimate, residual: float) -> InfluenceAnalysis:
    """Averages `table`'s influence by cohort, and correlates it with the truth."""
    influence = table.groupby("cohort")["influence"]
    answers = {
        "truth": truth[truth["step"] == truth["step"].max()].set_index("cohort"),
        "did": levels(did, "loglik", "residual").set_index("level"),
        "influence": pd.DataFrame({"effect": influence.mean(), "se": influence.sem()}),
    }
    dof = table.groupby("cohort")["batch"].nunique().min() - 1
    curves = {}
    for name, rows in answers.items():
        effect, margin = rows["effect"], t_margin(rows["se"] ** 2, dof)
        curve = pd.DataFrame({"effect": effect, "lower": effect - margin, "upper": effect + margin})
        curves[name] = curve.set_axis(rows.index.astype(int).rename("cohort"))
    by_cohort = pd.DataFrame({name: curve["effect"] for name, curve in curves.items()})
    return InfluenceAnalysis(
        table=table,
        curves=curves,
        by_cohort=by_cohort,
        means=by_cohort.mean(),
        correlations=by_cohort.corr()["truth"],
        sequence_correlation=table["influence"].corr(table["twin"], method="spearman"),
        residual=residual,
    )
