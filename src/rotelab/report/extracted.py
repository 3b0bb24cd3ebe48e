"""Assembles the report of an extraction: its rates and laws, its examples, and the models that were tried."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rotelab.extraction.extract import Extraction
from rotelab.report.extraction import describe_extraction
from rotelab.report.indexes import as_text
from rotelab.report.result import Result, minor_notes
from rotelab.report.runs import describe_checkpoints, describe_run


def describe_extracted(extraction: Extraction) -> Result:
    """Puts an extraction into words, tables and figures."""
    run = extraction.models[0]
    examples = pd.DataFrame(
        {"comes back": "yes" if np.array_equal(example.truth, example.generation) else "no"}
        | ({} if example.duplicates is None else {"duplicates": example.duplicates})
        | {part: as_text(getattr(example, part), run.tokenizer) for part in ("prompt", "truth", "generation")}
        for example in extraction.examples
    )
    minor = [
        f"{name} has another tokenizer, and was given the same text in its own tokens." for name in extraction.foreign
    ]
    if len(run.checkpoints) > 1 and run.order:
        minor.append(
            f"Prompts and their counts are of what step {run.last_step:,} had seen. Earlier ones had seen less."
        )
    if extraction.near_is_exact:
        minor.append("In so short a suffix, decoding.distance allows no edit, so near is the same as exact.")
    notes = (
        ["The corpus leaves too few sequences unused to train a control model on."] if extraction.lacks_control else []
    )
    checkpoints = {model.name: describe_checkpoints(model.loader.audited()) for model in extraction.models}
    provenance = {
        "models": {name: described.provenance["checkpoints"] for name, described in checkpoints.items()},
        "corpus": run.provenance["corpus"] | ({} if run.retraining else {"sample": extraction.sample}),
    }
    return (
        describe_extraction(extraction.analysis, examples)
        + replace(describe_run(run), notes=notes, minor_notes=[])
        + minor_notes(*minor)
        + replace(checkpoints[run.name], provenance=provenance)
        + Result(metrics={"work/rows_tried": extraction.computed})
    )
