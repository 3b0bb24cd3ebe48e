"""Reads a model's context, the most tokens that it takes as input, without importing torch."""

from collections.abc import Mapping
from typing import Any

CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")


def context_of(config: Mapping[str, Any]) -> int | None:
    """Returns the context in the contents of a config.json, if they say."""
    return next(filter(None, map(config.get("text_config", config).get, CONTEXT_KEYS)), None)


def model_context(config: Any) -> int | None:
    """Returns the context in transformers' config, which also knows its defaults and its other names for a key."""
    return context_of({key: getattr(config.get_text_config(), key, None) for key in CONTEXT_KEYS})
