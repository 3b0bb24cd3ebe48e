"""How forward passes are made."""

from dataclasses import dataclass

from rotelab.errors import require_at_least, require_choice

PRECISIONS = ("float32", "tf32", "float16", "bfloat16")


@dataclass
class ScoringConfig:
    precision: str = "float32"
    """float32; fast, the quickest precision that agrees with it; or tf32, float16 or bfloat16, which must."""
    batch_size: int | None = None
    """Rows in one pass. None: chosen for the device. It is halved when memory runs out."""

    def __post_init__(self) -> None:
        require_choice("scoring.precision", self.precision, (*PRECISIONS, "fast"))
        require_at_least("scoring.batch_size", self.batch_size, 1)
