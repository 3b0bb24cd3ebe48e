"""`rotelab plan`"""

from pathlib import Path

import numpy as np
from rich.filesize import decimal

from rotelab.cli.job import Job
from rotelab.cli.panels import Subject, cohort_sampler, estimator_for, open_subject
from rotelab.cli.released import ReleasedSubject
from rotelab.cli.toy import ToySubject
from rotelab.data.cohorts import first_scored_step
from rotelab.data.remote import RemoteSource
from rotelab.report.result import Result
from rotelab.scoring.cost import Cost, config_from, scoring_cost
from rotelab.settings.commands import PlanConfig
from rotelab.stats.estimate import estimate_with
from rotelab.stats.planning import Pilot
from rotelab.storage.tables import BYTES_A_SCORE, read_table
from rotelab.training.module import toy_config

TRAINING_PER_SCORING = 4  # A backward pass is two forward passes, and small batches and the optimiser add one.
LIBRARY_BYTES = 7 * 10**8


def run(config: PlanConfig, job: Job) -> Result:
    subject, sampler = open_subject(config, job), cohort_sampler(config)
    sample = subject.sample(sampler, config.seeds.sample)
    validation = sampler.held_out if getattr(config.corpus, "validation", None) else 0
    first = first_scored_step(sample, subject.steps, sampler.leads)
    passes = sum(int((first <= step).sum()) + validation for step in subject.steps)
    sequences, length = len(sample) + validation, subject.rows.shape[1]
    cost = _cost(subject, config)

    seconds = passes * cost.seconds_a_row
    memory = LIBRARY_BYTES + cost.memory_bytes + passes * BYTES_A_SCORE + 4 * sequences * length
    findings = [
        f"The model has {cost.parameters:,} parameters, {cost.non_embedding:,} of them outside the embeddings.",
        f"Forward passes: {passes:,} rows of {length:,} tokens, for {sequences:,} sequences at "
        f"{len(subject.steps)} checkpoints. Scores already in the cache are counted too.",
        f"Memory: about {decimal(memory)}.",
        f"Time: about {duration(seconds)} of scoring in float32 on this machine's {cost.device}.",
    ]
    metrics = {
        "forward_passes": passes,
        "memory_bytes": memory,
        "scoring_seconds": seconds,
        "download_bytes": 0,
    }
    if isinstance(subject, ReleasedSubject):
        metrics["download_bytes"], sentence = _downloads(subject, sample["sequence"].to_numpy())
        findings.insert(1, sentence)
    else:
        training = subject.spec.batches.size * cost.seconds_a_row * TRAINING_PER_SCORING
        findings.insert(1, "Downloads: none.")
        findings.append(f"Training takes about {duration(training)} more, unless the run is in the cache.")
    results = Result(findings=findings, metrics={"parameters": cost.parameters, **metrics})
    return results + _precision(config, cost) if config.pilot else results


def _precision(config: PlanConfig, cost: Cost) -> Result:
    table = read_table(Path(str(config.pilot)).expanduser(), ["sequence"], labels=["sequence", "batch"])
    pilot = Pilot(estimate_with(table, estimator_for(config).with_method("did", draws=0)))
    sampler = cohort_sampler(config)
    se = pilot.standard_error(sampler.rows, sampler.held_out)
    results = Result(
        findings=[
            f"With {sampler.rows:,} rows a cohort and {sampler.held_out:,} held out, the median cohort's instantaneous "
            f"effect would have a standard error of {se:.3g}."
        ],
        metrics={"predicted_se": se},
    )
    if config.effect is None:
        return results
    size = pilot.sample_for(config.effect, config.power)
    goal = f"an effect of {config.effect:g} under the simultaneous band with a chance of {config.power:.0%}"
    if size is None:
        return results + Result(findings=[f"No sample shows {goal}: it is lost in the differences between batches."])
    rows, held_out = size
    passes = (rows * pilot.cohorts + held_out) * pilot.steps
    finding = (
        f"To show {goal}, take sampler.rows={rows} sampler.held_out={held_out}, if the run has that many: "
        f"{passes:,} forward passes, about {duration(passes * cost.seconds_a_row)}."
    )
    needed = {"needed/rows": rows, "needed/held_out": held_out, "needed/forward_passes": passes}
    return results + Result(findings=[finding], metrics=needed | {"needed/se": pilot.standard_error(*size)})


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} seconds"


def _cost(subject: Subject, config: PlanConfig) -> Cost:
    length = subject.rows.shape[1]
    if isinstance(subject, ToySubject):
        shape = toy_config(subject.spec.model, subject.spec.vocabulary, length)
    else:
        shape = config_from(subject.series.checkpoints[-1].config())
    return scoring_cost(shape, length, config.trainer.accelerator)


def _downloads(subject: ReleasedSubject, ids: np.ndarray) -> tuple[int, str]:
    sizes = [checkpoint.download_bytes() for checkpoint in subject.series.checkpoints]
    rows = subject.rows
    row_bytes = len(rows.missing(ids)) * rows.layout.sequence_bytes if isinstance(rows, RemoteSource) else 0
    return sum(sizes) + row_bytes, (
        f"Downloads: {decimal(sum(sizes))} of checkpoints, of which about {decimal(2 * max(sizes))} are on disk "
        f"at a time, and {decimal(row_bytes)} of rows."
    )
