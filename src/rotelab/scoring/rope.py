"""Finds the input lengths at which a model's rotary position embedding changes.

LongRoPE (Phi-3) turns every position at other frequencies once the input is longer than its original context.
Dynamic RoPE changes only past `max_position_embeddings`, where inputs are refused. Other kinds never change.
"""

from typing import Any


def rope_switches(config: Any) -> list[int]:
    """Returns each length L, in order, such that inputs longer than L tokens get other frequencies."""
    parameters = getattr(config.get_text_config(), "rope_parameters", None) or {}
    by_layer_type = [value for value in parameters.values() if isinstance(value, dict)]
    return sorted(
        {
            rope["original_max_position_embeddings"]
            for rope in by_layer_type or [parameters]
            if rope.get("rope_type") == "longrope" or (rope.get("rope_type") != "default" and "long_mscale" in rope)
        }
    )
