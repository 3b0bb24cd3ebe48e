"""Influence functions beside the twin's truth and DiD's residual effect."""

import pandas as pd

from rotelab.report import style
from rotelab.report.profile_figures import memorisation_label
from rotelab.report.result import Exhibit, Result
from rotelab.stats.estimate import Estimate
from rotelab.stats.reading import levels

CONVERGED = 0.1


def influence_results(table: pd.DataFrame, truth: pd.DataFrame, did: Estimate, residual: float) -> Result:
    by_cohort = table.groupby("cohort")["influence"]
    curves = {
        "truth": truth[truth["step"] == truth["step"].max()].set_index("cohort"),
        "did": levels(did, "loglik", "residual").set_index("level"),
        "influence": pd.DataFrame({"effect": by_cohort.mean(), "se": by_cohort.sem()}),
    }
    with style.figure(8, 3) as figure:
        left, right = figure.subplots(1, 2)
        style.zero_line(left)
        for colour, (name, rows) in zip(style.COLOURS, curves.items(), strict=False):
            x, y, margin = rows.index.to_numpy(float), rows["effect"], 1.96 * rows["se"]
            style.curve(left, x, y, y - margin, y + margin, colour, label=name)
        left.set(xlabel="Cohort (step first trained on)", ylabel=memorisation_label("loglik"))
        left.legend()
        right.scatter(table["influence"], table["twin"], 4, alpha=0.4, linewidths=0)
        right.set(xlabel="Influence (nats a token)", ylabel="Run less twin (nats a token)")

    means = pd.DataFrame({name: rows["effect"].set_axis(rows.index.astype(int)) for name, rows in curves.items()})
    correlations = means.corr()["truth"]
    metrics = {f"residual/{name}": value for name, value in means.mean().items()} | {
        "correlation/sequences": table["influence"].corr(table["twin"], method="spearman"),
        "correlation/influence_cohorts": correlations["influence"],
        "correlation/did_cohorts": correlations["did"],
        "solve_residual": residual,
    }
    findings = [
        f"At the last checkpoint, influence functions give a mean effect of {means['influence'].mean():.3g} nats a "
        f"token, DiD gives {means['did'].mean():.3g}, and retraining gives {means['truth'].mean():.3g}.",
        f"Across cohorts, the truth has a correlation of {correlations['influence']:.2f} with influence and "
        f"{correlations['did']:.2f} with DiD. Influence does not know when a row was trained on.",
        f"Across {len(table):,} sequences, influence has a rank correlation of {metrics['correlation/sequences']:.2f} "
        "with the difference between run and twin, which is itself noisy.",
    ]
    unfinished = f"A solve stopped with {residual:.0%} of its residual left: raise iterations or damping."
    caption = "Left, means by cohort with pointwise 95% intervals. Right, each sequence."
    return Result(
        findings=findings,
        notes=[unfinished] * (residual > CONVERGED),
        exhibits=[Exhibit("influence", "Three answers at the last checkpoint", caption, figure)],
        tables={"influence": table},
        metrics=metrics,
        curves=[means.add_prefix("residual/by_cohort_").rename_axis("cohort").reset_index()],
    )
