"""`rotelab count`"""

import pandas as pd

from rotelab.cli.indexes import declared_tokenizer, indexable, open_index
from rotelab.cli.job import Job
from rotelab.errors import InputError
from rotelab.report.result import Exhibit, Result
from rotelab.settings.commands import CountConfig

SHOWN = 20


def run(config: CountConfig, job: Job) -> Result:
    if config.index:
        index, tokenizer = open_index(config.index, declared_tokenizer(config.corpus, job.cache))
    else:
        corpus = indexable(config.corpus, job.cache)
        index, tokenizer = corpus.cached(job.cache), corpus.tokenizer
    ids, notes = config.ids or [], []
    searched = f"Searched for the ids {ids}."
    if config.text:
        if tokenizer is None:
            raise InputError("this index is of bare ids: give ids=[...], or their tokenizer with corpus.tokenizer=")
        other = config.text[1:] if config.text.startswith(" ") else f" {config.text}"
        ids, other_ids = tokenizer.encode([config.text, other])
        searched = (
            f"Searched for the ids {ids}, which are {[tokenizer.decode([token]) for token in ids]}. The match is by "
            "token, so letter case, spacing and the characters on either side can change it."
        )
        if other_ids and other_ids != ids and (others := index.count(other_ids)):
            notes.append(f"{other!r} has other ids, {other_ids}, and a count of {others:,}.")

    places = pd.DataFrame(index.locate(ids), columns=["document", "offset"])
    caption = f"The first {SHOWN}. Documents and their tokens are numbered from 0, and matches may overlap."
    return Result(
        findings=[searched, f"Count: {len(places):,}, in {places['document'].nunique():,} documents."],
        notes=notes,
        exhibits=[Exhibit("occurrences", "Occurrences", caption, table=places.head(SHOWN))],
        tables={"occurrences": places},
        metrics={"count": len(places)},
        provenance={"corpus": index.about.get("corpus"), "ids": ids},
        quoting=["report"],
    )
