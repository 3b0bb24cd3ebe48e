"""Describes how much of the held-out text was trained on, in other sequences."""

from rotelab.profiling.overlap import Overlap
from rotelab.report.result import Exhibit, Result
from rotelab.stats.diagnostics import Diagnosis


def describe_overlap(overlap: Overlap | None, diagnosis: Diagnosis) -> Result:
    """Sets the held-out sequences' overlap with trained text beside the trained sequences' own."""
    if overlap is None:
        return Result()
    searched = "trained text" if overlap.complete else "the sampled part of the trained text"
    finding = (
        f"{overlap.ngrams:.1%} of the held-out sequences' {overlap.length}-grams occur in {searched}, and "
        f"{overlap.trained_ngrams:.1%} of the trained sequences' occur in other trained ones."
    )
    caption = "Held-out text that has copies in the training data gains from training too, which can hide the effect."
    if overlap.ngrams and "leak" not in diagnosis.failures:
        caption += " Overlap that both kinds have alike, as under a random hold-out, hides none of it."
    metrics = {"runs": overlap.ngrams, "rows": overlap.sequences, "trained_runs": overlap.trained_ngrams}
    return Result(
        findings=[finding],
        exhibits=[Exhibit("overlap", "Overlap of held-out and trained text", caption, findings=(finding,))],
        metrics={f"overlap/{name}": share for name, share in metrics.items()},
    )
