"""The whole report of an extraction: its rates and laws, its examples, and the models that were tried."""

from dataclasses import replace

import pandas as pd

from rotelab.extraction.extract import Extraction
from rotelab.report.extraction import describe_extraction
from rotelab.report.indexes import as_text
from rotelab.report.result import Result
from rotelab.report.runs import describe_checkpoints, describe_run


def describe_extracted(found: Extraction) -> Result:
    """Puts an extraction into words, tables and figures."""
    run = found.models[0]
    examples = pd.DataFrame(
        {"duplicates": example.duplicates}
        | {part: as_text(getattr(example, part), run.tokenizer) for part in ("prompt", "truth", "generation")}
        for example in found.examples
    )
    notes = [f"{name} has another tokenizer, and was given the same text in its own tokens." for name in found.foreign]
    if found.lacks_control:
        notes.append("The corpus leaves too few sequences unused to train a control model on.")
    if len(run.checkpoints) > 1 and run.order:
        notes.append(
            f"Prompts and their counts are of what step {run.last_step:,} had seen. Earlier ones had seen less."
        )
    if found.near_is_exact:
        notes.append("In so short a suffix, decoding.distance allows no edit, so near is the same as exact.")
    checkpoints = {model.name: describe_checkpoints(model.loader.audited()) for model in found.models}
    provenance = {
        "models": {name: described.provenance["checkpoints"] for name, described in checkpoints.items()},
        "corpus": run.provenance["corpus"] | ({} if run.retraining else {"sample": found.sample}),
    }
    return (
        describe_extraction(found.analysis, examples)
        + replace(describe_run(run), notes=notes)
        + replace(checkpoints[run.name], provenance=provenance)
        + Result(metrics={"work/rows_tried": found.computed})
    )
