"""What each mitigation takes off memorisation, and costs in held-out loss, on the same sequences in the same order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rotelab import Result, TrainingRun, estimate, train
from rotelab.toolkit import (
    Exhibit,
    ScoringConfig,
    Sequences,
    deduplicated,
    dropped_targets,
    final_loglik,
    format_interval,
    require,
    shuffled,
    skewed_mean_interval,
    style,
    variant,
    with_interval,
)

BASELINE = "none"
SEQUENCES = 400  # Trained ones, and as many held out.
# Any other key would change the sequences, their order or the weights at step 0, and nothing would be paired.
CHANGEABLE = {
    "model": ("dropout", "lora"),
    "trainer": (
        *("loss", "goldfish_k", "goldfish_window", "optimizer", "callbacks", "precision", "accumulate"),
        *("lr", "schedule", "warmup", "decay", "final_lr", "weight_decay", "clip"),
    ),
}
WORDS = {
    "memorisation": "memorisation",
    "held_out_loss": "held-out loss",
    "planted_loglik": "the planted passages' log-likelihood",
    "memorisation_dropped": "memorisation of dropped tokens",
    "memorisation_kept": "memorisation of kept tokens",
}


def study(run: TrainingRun, mitigations: Mapping[str, Any], count: int | None, scoring: ScoringConfig) -> Result:
    """Trains the run once as it is and once with each mitigation, and scores `count` trained and held-out sequences.

    A mitigation is a dict with any of `model` and `trainer`, which hold changed keys, and `deduplicate`, the
    probability that a repeat is found and replaced. Memorisation is DiD from step 0 to the last step.
    """
    require(mitigations and BASELINE not in mitigations, f"the study needs mitigations=, none of them named {BASELINE}")
    arms = {name: _mitigated(run, name, changes) for name, changes in mitigations.items()}
    sample, planted = _sample(run, arms, count or SEQUENCES), Sequences.from_array(run.known_retraining().split.planted)
    sequences, is_held_out = run.sequences.take(sample["sequence"].to_numpy()), sample["batch"].isna().to_numpy()
    run = train(run)
    start, rows = run.at([0]), []

    def add(name: str, quantity: str, before: pd.Series, difference: pd.Series) -> None:
        rows.append({"mitigation": name, "quantity": quantity, "baseline": before["mean"], **difference})

    for name, arm in arms.items():
        arm, parts = train(arm), {"memorisation": sequences, **_goldfish_parts(arm, sequences)}
        for quantity, part in parts.items():
            first, plain, mitigated = (final_loglik(model, part, scoring) for model in (start, run, arm))
            add(
                name,
                quantity,
                gain_beyond_controls(sample, plain - first),
                gain_beyond_controls(sample, mitigated - plain),
            )
            if part is sequences:
                losses = -plain[is_held_out], (plain - mitigated)[is_held_out]
                add(name, "held_out_loss", *map(skewed_mean_interval, losses))
        if len(planted) > 1:
            plain, mitigated = (final_loglik(model, planted, scoring) for model in (run, arm))
            add(name, "planted_loglik", *map(skewed_mean_interval, (plain, mitigated - plain)))
    table = pd.DataFrame(rows).rename(columns={"mean": "difference"})
    return _describe(table) + Result(provenance=run.provenance)


def _mitigated(run: TrainingRun, name: str, changes: Any) -> TrainingRun:
    require(
        isinstance(changes, Mapping) and changes and changes.keys() <= {*CHANGEABLE, "deduplicate"},
        f"mitigations.{name} must be a dict with model, trainer or deduplicate",
    )
    spec, groups = run.known_retraining().spec, {}
    for group, changeable in CHANGEABLE.items():
        given, settings = changes.get(group, {}), getattr(spec, group)
        allowed = [key for key in changeable if hasattr(settings, key)]
        require(
            isinstance(given, Mapping) and given.keys() <= set(allowed),
            f"mitigations.{name}.{group} must be a dict with some of {', '.join(allowed)}",
        )
        groups[group] = replace(settings, **given)
    if "deduplicate" in changes:
        recall = changes["deduplicate"]
        require(isinstance(recall, int | float) and 0 < recall <= 1, f"mitigations.{name}.deduplicate is a probability")
        run = deduplicated(run, recall)
    return variant(run, name, **groups)


def _sample(run: TrainingRun, arms: Mapping[str, TrainingRun], count: int) -> pd.DataFrame:
    """Draws trained sequences that carry no planted passage, and sequences that no model is trained on."""
    split, seed = run.known_retraining().split, run.seeds.sample
    trained = np.setdiff1d(split.batches, split.carriers)
    unseen = np.setdiff1d(split.unused, [arm.known_retraining().spec.batches for arm in arms.values()])
    ids = np.concatenate([shuffled(pool, seed, "rows")[:count] for pool in (trained, unseen)])
    ids = ids[run.sequences.take(ids).target_counts > 0]
    batch = pd.Series(run.known_order().first_step(ids)).replace(np.inf, np.nan)
    require(min(batch.count(), batch.isna().sum()) > 1, "the study needs trained and unused sequences: add text")
    return pd.DataFrame({"sequence": ids, "batch": batch})


def _goldfish_parts(run: TrainingRun, sequences: Sequences) -> dict[str, Sequences]:
    """The sequences with only the targets that this run's loss drops, and with only those that it keeps."""
    trainer = run.known_retraining().spec.trainer
    if trainer.loss != "goldfish":
        return {}
    dropped = dropped_targets(sequences, trainer.goldfish_k, trainer.goldfish_window)
    require(dropped.any(), "goldfish drops nothing from sequences this short: lower trainer.goldfish_window")
    masks = {"memorisation_dropped": dropped, "memorisation_kept": sequences.targets & ~dropped}
    return {quantity: Sequences(sequences.tokens, sequences.offsets, mask) for quantity, mask in masks.items()}


def gain_beyond_controls(sample: pd.DataFrame, gain: np.ndarray) -> pd.Series:
    """The trained sequences' mean gain minus the held-out ones', which is DiD on a panel of two steps."""
    known = sample.assign(cohort=np.where(sample["batch"].isna(), np.nan, 1), loglik=gain).dropna(subset="loglik")
    means = estimate(pd.concat([known.assign(step=0, loglik=0.0), known.assign(step=1)])).aggregates
    overall = means[means["level"].isna()].iloc[0]
    return overall[["effect", "lower", "upper"]].rename({"effect": "mean"})


def _describe(table: pd.DataFrame) -> Result:
    by_quantity = table.set_index("mitigation").groupby("quantity")
    memorisation, loss = (by_quantity.get_group(quantity) for quantity in ("memorisation", "held_out_loss"))
    findings = [
        f"With no mitigation, memorisation at the last step is {memorisation['baseline'].iloc[0]:.3g} and the held-out "
        f"loss {loss['baseline'].iloc[0]:.3g} nats per token. Intervals are over sequences, for this one seed."
    ]
    for name, rows in table.groupby("mitigation", sort=False):
        changes = (
            f"{WORDS[row.quantity]} {format_interval(row.difference, row.lower, row.upper, '+.2g')}"
            for row in rows.itertuples()
        )
        findings.append(f"{name} minus no mitigation: {'; '.join(changes)}.")
    with style.figure(height=3.6) as figure:
        axes = figure.add_subplot(
            xlabel="Change in held-out loss (nats per token)", ylabel="Change in memorisation (nats per token)"
        )
        style.zero_line(axes)
        for name in memorisation.index:
            x, y = loss.loc[name], memorisation.loc[name]
            yerr, xerr = ([[row["difference"] - row["lower"]], [row["upper"] - row["difference"]]] for row in (y, x))
            axes.errorbar(x["difference"], y["difference"], yerr, xerr, fmt="o", label=style.literal(name))
        figure.legend(loc="outside upper center", ncols=3)  # Inside, its marks would pass for points.
    caption = "Each mitigation minus the run without one, with 95% intervals. Lower and further left is better."
    return Result(
        findings=findings,
        verdict=[findings[0], "The mitigations that lower memorisation most come first, and the figure has them all."],
        key_figures=[
            with_interval(
                name,
                row["difference"],
                row["lower"],
                row["upper"],
                "+.2g",
                meaning=f"the change in memorisation, with {loss.loc[name, 'difference']:+.2g} in held-out loss",
            )
            for name, row in memorisation.sort_values("difference").iterrows()
        ],
        exhibits=[Exhibit("mitigations", "Mitigations", caption, figure)],
        tables={"mitigations": table},
        metrics={f"{row.quantity}/{row.mitigation}": row.difference for row in table.itertuples()},
    )
