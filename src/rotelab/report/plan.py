"""Describes what a profile would cost, and how large its sample should be."""

import math

from rich.filesize import decimal

from rotelab.profiling.plan import Plan, SampleSize
from rotelab.report.key_figures import KeyFigure
from rotelab.report.result import Result

SPARE = 1.3


def describe_plan(plan: Plan) -> Result:
    """Says what a profile would download, compute and need."""
    cost, checkpoints = plan.cost, sum(plan.checkpoint_bytes)
    gibibytes, downloads = math.ceil(SPARE * plan.memory_bytes / 2**30), "none."
    if checkpoints or plan.sequence_bytes:
        downloads = (
            f"{decimal(checkpoints)} of checkpoints, of which about {decimal(2 * max(plan.checkpoint_bytes))} are on "
            f"disk at a time, and {decimal(plan.sequence_bytes)} of sequences."
        )
    designs = ", and ".join(
        f"sampler.design={name} takes {passes:,} passes (about {_duration(passes * cost.seconds_per_sequence)})"
        for name, passes in plan.passes_by_design.items()
    )
    findings = [
        f"The model has {cost.parameters:,} parameters, {cost.non_embedding:,} of them outside the embeddings.",
        f"Downloads: {downloads}",
        f"Forward passes: {plan.passes:,} of {plan.length:,} tokens, for {plan.sequences:,} sequences at "
        f"{plan.checkpoints} checkpoints. Scores already in the cache are counted too.",
        f"Designs: {designs}.",
        f"Memory: about {decimal(plan.memory_bytes)}, of which {decimal(cost.memory_bytes)} is the model and its work "
        f"on the {cost.device}. On SLURM, ask for hydra.launcher.mem_gb={gibibytes}.",
        f"Time: about {_duration(plan.scoring_seconds)} of scoring in float32 on this machine's {cost.device}.",
    ]
    if plan.training_seconds:
        findings.append(
            f"Training takes about {_duration(plan.training_seconds)} more, unless the run is in the cache."
        )
    metrics = {
        "parameters": cost.parameters,
        "forward_passes": plan.passes,
        **{f"forward_passes/{name}": passes for name, passes in plan.passes_by_design.items()},
        "memory_bytes": plan.memory_bytes,
        "scoring_seconds": plan.scoring_seconds,
        "download_bytes": checkpoints + plan.sequence_bytes,
    }
    training = f"and {_duration(plan.training_seconds)} of training" if plan.training_seconds else ""
    key_figures = [
        KeyFigure("Scoring time", _duration(plan.scoring_seconds), "", training, f"in float32 on the {cost.device}"),
        KeyFigure("Memory", decimal(plan.memory_bytes), spread=f"on SLURM, hydra.launcher.mem_gb={gibibytes}"),
        KeyFigure("Downloads", decimal(checkpoints + plan.sequence_bytes)),
        KeyFigure("Forward passes", f"{plan.passes:,}", meaning=f"each of {plan.length:,} tokens"),
    ]
    verdict = "These are rough estimates for this machine, as if nothing were in the cache."
    return Result(findings=findings, metrics=metrics, verdict=[verdict], key_figures=key_figures)


def describe_sizes(
    plan: Plan, sampled: SampleSize, needed: SampleSize | None, effect: float | None, power: float
) -> Result:
    """Says how precise the sampler's own sample would be, and which sample would show `effect`."""
    precision = (
        f"With {sampled.rows:,} sequences a cohort and {sampled.held_out:,} held out, the median cohort's "
        f"instantaneous effect would have a standard error of {sampled.se:.3g}."
    )
    result = Result(findings=[precision], metrics={"predicted_se": sampled.se})
    if effect is None:
        return result + Result(verdict=[precision])
    goal = f"an effect of {effect:g} under the simultaneous band with a probability of {power:.0%}"
    if needed is None:
        finding = f"No sample shows {goal}: it is lost in the differences between batches."
        return result + Result(findings=[finding], verdict=[finding])
    finding = (
        f"To show {goal}, take sampler.rows={needed.rows} sampler.held_out={needed.held_out}, if the run has that "
        f"many: {needed.passes:,} forward passes, about {_duration(needed.passes * plan.cost.seconds_per_sequence)}."
    )
    sizes = {"rows": needed.rows, "held_out": needed.held_out, "forward_passes": needed.passes, "se": needed.se}
    metrics = {f"needed/{name}": value for name, value in sizes.items()}
    return result + Result(findings=[finding], verdict=[finding], metrics=metrics)


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} seconds"
