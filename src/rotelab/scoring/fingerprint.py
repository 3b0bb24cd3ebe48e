"""What identifies a checkpoint, readable without importing torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fingerprint:
    """A checkpoint's parameter values. File layout, storage type, buffers and signs of zero leave no trace."""

    digest: str  # Of the values and the architecture: the key of its cached results.
    values: str
    tensors: dict[str, str]  # Only those too large and varied to be equal by chance.
    parameters: int
    non_embedding: int
