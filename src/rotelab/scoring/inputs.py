"""Reads the tokens that a caller gives with a model."""

from typing import Any

from rotelab.data.examples import as_sequences
from rotelab.data.padding import special_ids
from rotelab.data.sequences import Sequences
from rotelab.scoring.view import unwrap


def sequences_for(model: Any, tokens: Any, labels: Any = None) -> Sequences:
    """Returns the tokens without padding. Where they have no mask, the model's config says which id pads."""
    config: Any = getattr(unwrap(model), "config", None)
    return as_sequences(tokens, labels, special_ids(config.to_dict()) if hasattr(config, "to_dict") else None)
