"""The `model` group: a model to train or fine-tune, or somebody's checkpoints."""

from dataclasses import dataclass, field
from typing import Any

from rotelab.errors import require, require_at_least, require_choice

PYTHIA_SIZES = ("14m", "31m", "70m", "160m", "410m", "1b", "1.4b", "2.8b", "6.9b", "12b")
ARCHITECTURES = ("gpt_neox", "llama", "gpt2")


@dataclass
class ModelConfig:
    """What every option of the group has."""

    name: str = "???"


@dataclass
class TrainableConfig(ModelConfig):
    """A model that rotelab trains."""

    dropout: float | None = field(default=None, kw_only=True)
    """The probability of every dropout that the architecture has. None: the model's own, which for a toy is 0."""

    def __post_init__(self) -> None:
        require(0 <= (self.dropout or 0) < 1, f"model.dropout is a probability below 1, not {self.dropout}")

    @property
    def label(self) -> str:
        """What tables call it."""
        return self.name


@dataclass
class ToyConfig(TrainableConfig):
    """A small transformer, trained from random weights."""

    width: int = 96
    layers: int = 2
    heads: int = 3
    architecture: str = "gpt_neox"
    """gpt_neox, llama or gpt2."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("model.architecture", self.architecture, ARCHITECTURES)
        for name in ("width", "layers", "heads"):
            require_at_least(f"model.{name}", getattr(self, name), 1)
        require(
            self.width % (8 * self.heads) == 0,
            f"model.width ({self.width}) must be a multiple of 8 times model.heads ({self.heads})",
        )


@dataclass
class FinetuneConfig(TrainableConfig):
    """A pretrained causal model, trained further."""

    path: str = ""
    """A Hub id or a folder."""
    lora: int = 0
    """The rank of LoRA adapters on every linear layer but the head. 0: train all the weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.path, "model=finetune needs model.path=, a Hub id or a folder")
        require_at_least("model.lora", self.lora, 0)

    @property
    def label(self) -> str:
        """What tables call it."""
        return f"{self.path} fine-tuned"


@dataclass
class CustomModelConfig(TrainableConfig):
    """A user's own model."""

    _target_: Any = None
    """A function such as my_package.my_function, from the vocabulary's size and the sequences' length to a model."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Its keyword arguments."""


@dataclass
class ReleasedConfig(ModelConfig):
    """A model that is already trained."""

    steps: Any = None
    """Checkpoints to use: a step, a list, or FIRST:LAST:EVERY with LAST included; or final. None: all."""
    skip: Any = None
    """Checkpoints to leave out, written in the same way, or known_bad."""


@dataclass
class PythiaConfig(ReleasedConfig):
    """One of EleutherAI's suite, on the Hub."""

    size: str = "70m"
    deduped: bool = False
    seed: int | None = None
    """One of PolyPythias' runs, 1 to 9, or 1234 for the original."""

    def __post_init__(self) -> None:
        self.size = self.size.lower()
        require_choice("model.size", self.size, PYTHIA_SIZES)
        if self.seed is not None:
            require_choice("model.seed", self.seed, (*range(1, 10), 1234))
            require(not self.deduped, "model.seed needs model.deduped=false: PolyPythias are of the standard Pile")
            require_choice("with model.seed, model.size", self.size, PYTHIA_SIZES[: 5 if self.seed < 10 else None])

    @property
    def path(self) -> str:
        """Its Hub id."""
        variant = "" if self.seed in (None, 1234) else f"-seed{self.seed}"
        return f"EleutherAI/pythia-{self.size}{'-deduped' if self.deduped else ''}{variant}"


@dataclass
class PretrainedConfig(ReleasedConfig):
    """Anybody's checkpoints."""

    path: str = ""
    """A Hub id with step branches, or a folder of step{N} or checkpoint-{N} subfolders."""
    base: str | None = None
    """The model that training began from, as step 0: a Hub id or a folder."""
    stage: str | None = None
    """Which checkpoints, where their names begin with a stage, as stage2-ingredient3-step1000 does. None: the first."""
