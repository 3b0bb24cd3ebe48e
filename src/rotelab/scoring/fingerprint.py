"""What identifies a checkpoint, readable without importing torch."""

from dataclasses import dataclass, field

# Part of every remembered fingerprint's key. A remembered fingerprint vouches that its checkpoint passed the checks
# of loading, so raise this when they get stricter. Digests do not depend on it, and cached scores stay.
FINGERPRINT_VERSION = 2


@dataclass(frozen=True)
class Fingerprint:
    """The values of a checkpoint's parameters and saved buffers, whatever their files, types and signs of zero."""

    digest: str  # Of the values and the architecture: the key of its cached results.
    values: str
    tensors: dict[str, str]  # Only those too large and varied to be equal by chance.
    parameters: int
    non_embedding: int
    rope_switches: list[int] = field(default_factory=list)  # Input lengths past which its position embedding changes.
    rounded: list[str] = field(default_factory=list)  # The `values` that a float16 and a bfloat16 copy would have.
