"""The `model` group: a toy to train, or somebody's checkpoints."""

from dataclasses import dataclass
from typing import Any

from rotelab.errors import require, require_at_least, require_choice

PYTHIA_SIZES = ("14m", "31m", "70m", "160m", "410m", "1b", "1.4b", "2.8b", "6.9b", "12b")


@dataclass
class ModelConfig:
    name: str = "???"


@dataclass
class ToyConfig(ModelConfig):
    """A GPT-NeoX."""

    width: int = 96
    layers: int = 2
    heads: int = 3

    def __post_init__(self) -> None:
        for name in ("width", "layers", "heads"):
            require_at_least(f"model.{name}", getattr(self, name), 1)
        require(
            self.width % (8 * self.heads) == 0,
            f"model.width ({self.width}) must be a multiple of 8 times model.heads ({self.heads})",
        )


@dataclass
class ReleasedConfig(ModelConfig):
    steps: Any = None
    """Checkpoints to use: a step, a list, or FIRST:LAST:EVERY with LAST included; or final. None: all."""
    skip: Any = None
    """Checkpoints to leave out, written in the same way, or known_bad."""


@dataclass
class PythiaConfig(ReleasedConfig):
    """One of EleutherAI's suite, on the Hub."""

    size: str = "70m"
    deduped: bool = False

    def __post_init__(self) -> None:
        self.size = self.size.lower()
        require_choice("model.size", self.size, PYTHIA_SIZES)

    @property
    def path(self) -> str:
        return f"EleutherAI/pythia-{self.size}{'-deduped' if self.deduped else ''}"


@dataclass
class PretrainedConfig(ReleasedConfig):
    """Anybody's checkpoints."""

    path: str = ""
    """A Hub id with step branches, or a folder of step{N} or checkpoint-{N} subfolders."""
    base: str | None = None
    """The model that training began from, as step 0: a Hub id or a folder."""
