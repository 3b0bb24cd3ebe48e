"""Describes how much of the held-out text was trained on, in other sequences."""

from rotelab.profiling.overlap import Overlap
from rotelab.report.result import Result
from rotelab.stats.diagnostics import Diagnosis


def describe_overlap(overlap: Overlap | None, diagnosis: Diagnosis) -> Result:
    """Sets the held-out sequences' overlap with trained text beside the trained sequences' own."""
    if overlap is None:
        return Result()
    searched = "trained text" if overlap.complete else "the sampled part of the trained text"
    finding = (
        f"Overlap: {overlap.ngrams:.1%} of the held-out sequences' {overlap.length}-grams occur in {searched}, and "
        f"{overlap.trained_ngrams:.1%} of the trained sequences' occur in other trained ones."
    )
    if overlap.ngrams and "leak" not in diagnosis.failures:
        finding += " Overlap that both have alike, as under a random hold-out, hides none of the effect."
    metrics = {"runs": overlap.ngrams, "rows": overlap.sequences, "trained_runs": overlap.trained_ngrams}
    return Result(findings=[finding], metrics={f"overlap/{name}": share for name, share in metrics.items()})
