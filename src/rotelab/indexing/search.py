"""Looks a text or some ids up in a suffix index."""

from dataclasses import dataclass

import pandas as pd

from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import InputError
from rotelab.indexing.suffix_index import SuffixIndex


@dataclass(frozen=True)
class Search:
    """What was searched for, and where it was found."""

    ids: list[int]
    pieces: list[str]  # Each id as text. Empty if ids were given.
    places: pd.DataFrame  # document, offset
    near_misses: list[tuple[str, list[int], int]]  # The text with or without a leading space: its ids and count.
    corpus: str | None


def search_index(index: SuffixIndex, tokenizer: Tokenizer | None, query: str | list[int]) -> Search:
    """Finds every occurrence of some ids, or of a text's."""
    pieces, near_misses = [], []
    if isinstance(query, str):
        if tokenizer is None:
            raise InputError("this index is of bare ids: give ids=[...], or their tokenizer with corpus.tokenizer=")
        other = query[1:] if query.startswith(" ") else f" {query}"
        query, other_ids = tokenizer.encode([query, other])
        pieces = [tokenizer.decode([token]) for token in query]
        if other_ids and other_ids != query and (count := index.count(other_ids)):
            near_misses.append((other, other_ids, count))
    places = pd.DataFrame(index.locate(query), columns=["document", "offset"])
    return Search(query, pieces, places, near_misses, index.about.get("corpus"))
