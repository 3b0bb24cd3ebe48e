"""Describes influence functions beside the twin's truth and DiD's residual effect."""

from typing import Any

from rotelab.profiling.influence_analysis import InfluenceAnalysis
from rotelab.report import style
from rotelab.report.key_figures import KeyFigure
from rotelab.report.result import Exhibit, Result
from rotelab.report.units import memorisation_label

CONVERGED = 0.1  # The share of its residual that a solve may leave.
ANSWERS = {"truth": "Retraining", "influence": "Influence functions", "did": "Difference in differences"}


def describe_influence(analysis: InfluenceAnalysis) -> Result:
    """Turns the comparison into findings, a figure and metrics."""
    means, correlations = analysis.means, analysis.correlations
    findings = [
        f"At the last checkpoint, influence functions give a mean effect of {means['influence']:.3g} nats per "
        f"token, DiD gives {means['did']:.3g}, and retraining gives {means['truth']:.3g}.",
        f"Across cohorts, the truth has a correlation of {correlations['influence']:.2f} with influence and "
        f"{correlations['did']:.2f} with DiD. Influence does not know when a sequence was trained on.",
        f"Across {len(analysis.table):,} sequences, influence has a rank correlation of "
        f"{analysis.sequence_correlation:.2f} with the difference between run and twin, which is itself noisy.",
    ]
    notes = []
    if analysis.residual > CONVERGED:
        notes.append(f"A solve stopped with {analysis.residual:.0%} of its residual left: raise iterations or damping.")
    caption = "Left, means by cohort with pointwise 95% intervals. Right, each sequence."
    drawing = style.Drawing(_paint, analysis, size=(8, 3))
    return Result(
        findings=findings,
        notes=notes,
        key_figures=[
            KeyFigure(label, f"{means[name]:.3g}", "nats per token", meaning="the mean effect at the last checkpoint")
            for name, label in ANSWERS.items()
        ],
        exhibits=[Exhibit("influence", "Three answers at the last checkpoint", caption, drawing)],
        tables={"influence": analysis.table},
        metrics={f"residual/{name}": value for name, value in means.items()}
        | {
            "correlation/sequences": analysis.sequence_correlation,
            "correlation/influence_cohorts": correlations["influence"],
            "correlation/did_cohorts": correlations["did"],
            "solve_residual": analysis.residual,
        },
        curves=[analysis.by_cohort.add_prefix("residual/by_cohort_").reset_index()],
    )


def _paint(figure: Any, analysis: InfluenceAnalysis) -> None:
    left, right = figure.subplots(1, 2)
    style.zero_line(left)
    for colour, (name, rows) in zip(style.COLOURS, analysis.curves.items(), strict=False):
        style.curve(left, rows.index.to_numpy(), rows["effect"], rows["lower"], rows["upper"], colour, label=name)
    left.set(xlabel="Cohort (step first trained on)", ylabel=memorisation_label("loglik", "higher"))
    left.legend()
    right.scatter(analysis.table["influence"], analysis.table["twin"], 4, alpha=0.4, linewidths=0)
    right.set(xlabel="Influence (nats per token)", ylabel="Run minus twin (nats per token)")
