"""Describes what an attacker without the training order could tell."""

from typing import Any

import pandas as pd

from rotelab.profiling.examples import Examples
from rotelab.profiling.membership import Membership
from rotelab.report import style
from rotelab.report.key_figures import with_interval
from rotelab.report.result import Exhibit, Result
from rotelab.report.wording import format_interval

NAMES = {"loss": "loss", "zlib": "zlib", "reference": "reference", "min_k": "Min-K%", "min_k_pp": "Min-K%++"}
CHANCE = 0.5


def describe_membership(membership: Membership, examples: Examples) -> Result:
    """Gives the best membership score's AUC, its control before exposure, and beside them what the order allows."""
    by_step, by_lag = membership.by_step, membership.by_lag
    exposed = by_step[by_step["exposed"]]
    last, fresh = exposed[exposed["step"] == exposed["step"].max()], by_lag[by_lag["lag"] == 0]
    best = last.loc[last["auc"].idxmax()]
    finding = (
        f"For an attacker with the model of step {best['step']:,} and no training order, the best of "
        f"{len(last)} membership scores is {NAMES[best['score']]}, with an AUC of {_auc(best)}."
    )
    if len(last) == 1:
        finding = f"At step {best['step']:,}, {NAMES[best['score']]} tells members with an AUC of {_auc(best)}."
    rate = format_interval(best["tpr"], best["tpr_lower"], best["tpr_upper"], ".1%", unit="of members")
    finding += f" At 1% false positives it finds {rate}."
    for _, before in by_lag[(by_lag["lag"] < 0) & (by_lag["score"] == best["score"])].iterrows():
        finding += f" Just before exposure, where it should be 0.5, its AUC is {_auc(before)}."
    findings = [finding]
    if len(fresh) and examples.direction:
        findings.append(
            f"At a sequence's first checkpoint, the best membership score has an AUC of {fresh['auc'].max():.3f}. The "
            f"test of single examples, which knows the order, has {examples.auc:.3f} over its "
            f"{len(examples.table):,} sequences."
        )
    caption = (
        "How well each score tells trained sequences from the controls, with pointwise 95% intervals. The reference "
        "score is the gain since the first checkpoint. Open points come before exposure, and should lie at 0.5. "
        "Only early cohorts reach the long lags."
    )
    drawing = style.Drawing(_paint, membership, size=(6.5, 2.8))
    curve = by_step.pivot(index="step", columns="score", values="auc").add_prefix("membership/auc_").reset_index()
    meaning = f"an attacker's best at step {best['step']:,}, where 0.5 is a guess"
    return Result(
        findings=findings,
        key_figures=[with_interval("Membership AUC", best.auc, best.lower, best.upper, ".3f", meaning=meaning)],
        exhibits=[Exhibit("membership", "Could anyone tell?", caption, drawing, findings=tuple(findings))],
        tables={"membership": by_step, "membership_by_lag": by_lag},
        metrics={f"membership/{key}_{row['score']}": row[key] for _, row in last.iterrows() for key in ("auc", "tpr")},
        curves=[curve],
    )


def _auc(row: pd.Series) -> str:
    return format_interval(row["auc"], row["lower"], row["upper"], ".3f")


def _paint(figure: Any, membership: Membership) -> None:
    by_step, by_lag = membership.by_step, membership.by_lag.assign(exposed=membership.by_lag["lag"] >= 0)
    panes = figure.subplots(1, 2, sharey=True)
    for axes, table, x in zip(panes, (by_step, by_lag), ("step", "lag"), strict=True):
        axes.axhline(CHANCE, color=style.GREY, linewidth=0.6, zorder=0)
        for name, rows in table.groupby("score", sort=False):
            colour, before = style.COLOURS[list(NAMES).index(name)], rows[~rows["exposed"]]
            style.curve(axes, rows[x], rows["auc"], rows["lower"], rows["upper"], colour, label=NAMES[name])
            axes.plot(before[x], before["auc"], "o", color=colour, markerfacecolor="white")
    style.step_axis(panes[0].xaxis, "Checkpoint step")
    panes[0].set_ylabel("AUC")
    panes[1].set_xlabel("Checkpoints since exposure")
    panes[1].locator_params(axis="x", integer=True)
    figure.legend(*panes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(NAMES))
