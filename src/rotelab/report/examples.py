"""Describes single sequences: the most memorised, their tokens, groups of them, and how they follow the truth."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rotelab.data.tokenizer import Tokenizer
from rotelab.profiling.example_tokens import ExampleTokens
from rotelab.profiling.examples import Examples
from rotelab.profiling.groups import Breakdown
from rotelab.report.passages import GAP, MOST_TOKENS, Passage, marked_pieces
from rotelab.report.result import Exhibit, Result
from rotelab.report.wording import format_interval, format_number
from rotelab.stats.directions import sign_of
from rotelab.stats.groups import FEWEST

LISTED_AT = 0.1  # The false discovery rate of the counts in the findings.
SHADES = (0.25, 1, 2, 4)  # Nats. Each begins a darker shade.
NAMED_GROUPS = 4


def describe_examples(examples: Examples, shown: int) -> Result:
    """Says how many sequences stand out from the controls, and shows the top ones."""
    table = examples.table
    listed, final = (int((table[column] <= LISTED_AT).sum()) for column in ("q_value", "final_q_value"))
    stand_out = "are memorised" if examples.direction else "differ from the controls"
    finding = (
        f"Taken one by one, {listed:,} of {table['q_value'].count():,} trained sequences {stand_out} at their first "
        f"checkpoint, and {final:,} of {table['final_q_value'].count():,} at step {examples.final_step:,.15g}, with a "
        f"false discovery rate of at most {LISTED_AT:.0%}."
    )
    needed = int(np.ceil(len(table) / (examples.controls + 1) / LISTED_AT))
    if not listed and needed > 1:
        finding += f" With {examples.controls:,} controls, a list of fewer than {needed:,} could not reach that rate."
    if not examples.has_random_controls:
        finding += (
            " That rate holds only if the validation sequences are like the trained ones. "
            "estimator.control=not_yet_treated gives controls that are."
        )
    caption = (
        f"The effect is a sequence's change in {examples.outcome} since just before it was trained on, minus the "
        "controls' mean change, at its first checkpoint and at the last. z is that change beside the noise of "
        "controls like it, and the p-value is its rank among them. The top effects are selected, and so overstated. "
        "These tests use the training order, which an attacker lacks."
    )
    top = table.head(shown).drop(columns=["final_z", "final_p_value"]).astype({"sequence": str})
    exhibit = Exhibit("examples", "Top examples", caption, table=top, findings=(finding,))
    metrics: dict[str, float] = {"examples/listed": listed, "examples/final_listed": final}
    if examples.direction:
        metrics["examples/auc"] = examples.auc
    return Result(findings=[finding], exhibits=[exhibit] if shown else [], tables={"examples": table}, metrics=metrics)


def describe_tokens(examples: Examples, tokens: Sequence[ExampleTokens], tokenizer: Tokenizer | None) -> Result:
    """Shows the top examples' text, with each token shaded by what training added to it."""
    passages, is_net = [], examples.outcome == "loglik"
    for row, example in zip(examples.table.itertuples(), tokens, strict=False):
        gains = np.zeros(len(example.ids)) if example.gains is None else example.gains
        if is_net and example.gains is not None:  # The rest of the mean gain is the controls' too.
            gains = (gains - gains[example.targets].mean() + row.effect) * example.targets
        shade = np.searchsorted(SHADES, abs(gains), "right")
        marks = [
            f"{'up' if gain > 0 else 'down'}{level}" if level else "plain"
            for gain, level in zip(gains, shade, strict=True)
        ]
        marks = np.where(example.targets, marks, "context").tolist()
        # Of a long sequence, the stretch that gained most, or else its first targets.
        totals = np.convolve(gains + 1e-9 * example.targets, np.ones(min(MOST_TOKENS, len(gains))), "valid")
        start = int(totals.argmax())
        stop = start + MOST_TOKENS
        pieces = marked_pieces(example.ids[start:stop], marks[start:stop], tokenizer)
        heading = f"Sequence {row.sequence}, cohort {row.cohort:,}: effect {format_number(row.effect)}"
        passages.append(Passage(heading, (*([GAP] if start else []), *pieces, *([GAP] if stop < len(gains) else []))))
    caption = "Faint tokens are only context."
    if any(example.gains is not None for example in tokens):
        net = ", beyond the controls' mean gain" if is_net else ""
        caption = (
            f"Orange tokens became more likely from the base to the first trained checkpoint{net}, and blue ones less. "
            f"Shades begin at {', '.join(map(str, SHADES))} nats. Single tokens are noisy and untested. {caption}"
        )
    if any(example.gains is None for example in tokens):
        caption += " To shade every example, keep the checkpoints and set examples.tokens=true, which loads them again."
    exhibit = Exhibit("tokens", "What training added", caption, passages=tuple(passages))
    return Result(exhibits=[exhibit] if passages else [])


def describe_breakdown(breakdown: Breakdown, outcome: str, direction: str | None) -> Result:
    """Gives each group's effect, and says whether the groups differ."""
    table, findings, notes, sign = breakdown.table, [], [], sign_of(direction)
    for quantity, p in breakdown.p_values.items():
        rows = table[(table["quantity"] == quantity) & (table["sequences"] > 0)]
        named = rows.loc[rows.nlargest(NAMED_GROUPS, "sequences").index.sort_values()]
        effects = "; ".join(
            f"for {row.group}, {format_interval(sign * row.effect, *sorted([sign * row.lower, sign * row.upper]))}"
            for row in named.itertuples()
        )
        more = f"; and {len(rows) - len(named)} smaller groups" if len(rows) > len(named) else ""
        test = "Too few groups are large enough to compare."
        if not np.isnan(p):
            test = f"The test that the groups have one effect gives p = {p:.2g}."
        if len(rows):
            subject = f"the {quantity} {'fall in' if sign < 0 else 'effect on'} {outcome}"
            findings.append(f"By {breakdown.by}, {subject} is: {effects}{more}. {test}")
    if borrowing := table["group"][~table["own_controls"] & (table["sequences"] > 0)].unique().tolist():
        notes.append(
            f"Where {breakdown.by} is {', '.join(borrowing)}, there are fewer than {FEWEST} controls, so all controls "
            "stand in. That is right only if such sequences would have changed as the others do without training."
        )
    if breakdown.unlabelled:
        notes.append(f"{breakdown.unlabelled:,} trained sequences have no {breakdown.by}, and are in no group.")
    caption = "Trained minus control, with 95% intervals, each on its own. Differences are from the first group."
    return Result(
        findings=findings,
        notes=notes,
        exhibits=[Exhibit("groups", f"The effect by {breakdown.by}", caption, table=table, findings=tuple(findings))],
        tables={"groups": table},
        metrics={f"groups/{quantity}_p": p for quantity, p in breakdown.p_values.items()},
    )


def describe_example_truth(table: pd.DataFrame) -> Result:
    """Says how well single sequences' effects follow the twin's. `table` has a row for each repeat."""
    means = table.drop(columns="repeat").mean()
    findings = [
        f"Single sequences' effects have a rank correlation with their truth of {means['rank_correlation']:.2f} at the "
        f"first checkpoint, and {means['final_rank_correlation']:.2f} at the last. Of the replacements, which the run "
        f"never saw, {means['false_alarms']:.1%} get p ≤ 0.05."
    ]
    if len(attacks := means.filter(like="auc_")):
        scores = ", ".join(f"{name.removeprefix('auc_')} {auc:.2f}" for name, auc in attacks.items())
        findings.append(
            f"At the first checkpoint, their test tells trained from held-out sequences with an AUC of "
            f"{means['auc']:.2f}. Membership scores, which do not know the order, reach: {scores}."
        )
    return Result(
        findings=findings, tables={"example_validation": table}, metrics=means.add_prefix("examples/").to_dict()
    )
