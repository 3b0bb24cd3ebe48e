"""Checks that held-out sequences were prepared as the trained ones were. Otherwise that alone tells them apart."""

import numpy as np

from rotelab.data.sequences import Sequences
from rotelab.errors import InputError, require

# Sequences expected to have a trait, beyond which finding it in none is no accident (e⁻¹⁴ < 10⁻⁶).
TELLING = 14


def require_same_packing(trained: Sequences, held_out: Sequences, end_id: int) -> None:
    """Refuses sets that differ in their one length, or of which only one has masks or separators."""
    both = trained, held_out
    require(
        not (trained.is_plain and held_out.is_plain) or trained.shape[1] == held_out.shape[1],
        f"the held-out sequences have {held_out.shape[1]} tokens, but the corpus's have {trained.shape[1]}",
    )
    owners = [part.owners[part.tokens == end_id] for part in both]
    traits = {
        f"the end-of-document id {end_id} is": [len(np.unique(owner)) for owner in owners],
        "masked tokens are": [int((part.target_counts < part.lengths - 1).sum()) for part in both],
    }
    for trait, counts in traits.items():
        share = sum(counts) / (len(trained) + len(held_out))
        if any(not count and share * len(part) > TELLING for count, part in zip(counts, both, strict=True)):
            raise InputError(
                f"{trait} in {counts[0]:,} of {len(trained):,} trained sequences but {counts[1]:,} of "
                f"{len(held_out):,} held-out ones, so they were packed differently. Prepare both in the same way, "
                "or give the held-out ones as text in corpus.validation="
            )
