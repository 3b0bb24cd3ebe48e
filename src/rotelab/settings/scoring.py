"""How forward passes are made."""

import re
from dataclasses import dataclass, field
from typing import Any

from rotelab.errors import require, require_at_least, require_choice
from rotelab.outcomes import OUTCOMES, resolve_outcomes

MOST_DEVICES = 64
PRECISIONS = ("float32", "tf32", "float16", "bfloat16")


@dataclass
class ScoringConfig:
    """The `scoring` keys."""

    precision: str = "float32"
    """float32; fast, the quickest precision that agrees with it; or tf32, float16 or bfloat16, which must."""
    batch_size: int | None = None
    """The most sequences in one pass. None: chosen for the device. It is halved when memory runs out."""
    outcomes: list[Any] = field(default_factory=OUTCOMES.copy)
    """What is measured of each sequence: built-in names and, from Python, `Outcome`s or functions."""
    devices: Any = None
    """A worker for each: how many, all, or a list such as [0,2] or [cpu,cpu]. None: one device, in this process."""

    def __post_init__(self) -> None:
        require_choice("scoring.precision", self.precision, (*PRECISIONS, "fast"))
        require_at_least("scoring.batch_size", self.batch_size, 1)
        resolve_outcomes(self.outcomes)
        self.accelerator("auto")

    def accelerator(self, usual: str) -> str:
        """Returns `devices` as a list such as "cuda:0,cuda:1", taking their kind from the run's `usual` accelerator."""
        if self.devices is None:
            return usual
        wrong = (
            f"scoring.devices is a number from 1 to {MOST_DEVICES}, all, or a list such as [0,2], not {self.devices!r}"
        )
        listed = self.devices if isinstance(self.devices, list | tuple) else [self.devices]
        if type(self.devices) is int:
            listed = list(range(min(self.devices, MOST_DEVICES + 1)))
        kind, names = usual.partition(",")[0].partition(":")[0], list(map(str, listed))
        is_named = all(re.fullmatch(r"[0-9]+|cpu|(cuda|mps)(:[0-9]+)?", name) for name in names)
        require(0 < len(names) <= MOST_DEVICES and (is_named or names == ["all"]), wrong)
        return ",".join(f"{kind}:{name}" if name == "all" or name.isdecimal() else name for name in names)
