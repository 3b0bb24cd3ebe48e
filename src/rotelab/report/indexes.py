"""Describes an index, its repeats, and a search in it."""

import numpy as np
import pandas as pd

from rotelab.data.tokenizer import Tokenizer
from rotelab.indexing.search import Search
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.report.result import Exhibit, Result

SHOWN_TOKENS = 120
SHOWN_PLACES = 20


def as_text(ids: np.ndarray, tokenizer: Tokenizer | None) -> str:
    """Shows ids as text, or as themselves where there is no tokenizer."""
    return tokenizer.decode(ids) if tokenizer else " ".join(map(str, ids))


def describe_index(index: SuffixIndex, place: object) -> Result:
    """Says how large an index is, and where it is kept."""
    return Result(
        findings=[f"{index.tokens:,} tokens in {len(index.ends):,} documents are indexed in {place}."],
        metrics={"tokens": index.tokens, "documents": len(index.ends), "shards": len(index.shards)},
        provenance={"corpus": index.about.get("corpus")},
    )


def describe_repeats(repeats: pd.DataFrame, length: int, tokenizer: Tokenizer | None) -> Result:
    """Lists the most repeated passages of at least `length` tokens."""
    shown = repeats.drop(columns="ids").assign(text=[as_text(ids[:SHOWN_TOKENS], tokenizer) for ids in repeats["ids"]])
    caption = f"Passages of {length} tokens or more, cut to {SHOWN_TOKENS}. Overlapping occurrences all count."
    times = f"occurs {repeats['count'].iloc[0]:,} times" if len(repeats) else "occurs once, or there is none"
    return Result(
        findings=[f"The most repeated passage of {length} tokens {times}."],
        exhibits=[Exhibit("repeats", "Most repeated passages", caption, table=shown, quotes=True)],
        tables={"repeats": repeats.assign(text=[as_text(ids, tokenizer) for ids in repeats["ids"]])},
        quoting=["repeats", "report"],
    )


def describe_search(search: Search) -> Result:
    """Says what was searched for, and where it occurs."""
    searched, places = f"Searched for the ids {search.ids}.", search.places
    if search.pieces:
        searched = (
            f"Searched for the ids {search.ids}, which are {search.pieces}. The match is by token, so letter case, "
            "spacing and the characters on either side can change it."
        )
    caption = f"The first {SHOWN_PLACES}. Documents and their tokens are numbered from 0, and matches may overlap."
    return Result(
        findings=[searched, f"Count: {len(places):,}, in {places['document'].nunique():,} documents."],
        notes=[f"{text!r} has other ids, {ids}, and a count of {count:,}." for text, ids, count in search.near_misses],
        exhibits=[Exhibit("occurrences", "Occurrences", caption, table=places.head(SHOWN_PLACES))],
        tables={"occurrences": places},
        metrics={"count": len(places)},
        provenance={"corpus": search.corpus, "ids": search.ids},
        quoting=["report", "settings"],
    )
