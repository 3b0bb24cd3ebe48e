"""The `trainer` group. Every model that rotelab trains shares it, and so shares one order."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rotelab.errors import require, require_at_least, require_choice
from rotelab.settings.unused import refuse_unused

MAX_EXPOSURES = 50_000_000
BUILT_IN = {"loss": ("standard", "goldfish"), "optimizer": ("adamw", "sgd", "muon")}
# In 16-mixed the loss scaler skips steps, whose sequences would then count as trained on.
PRECISIONS = ("32-true", "bf16-mixed")


@dataclass
class TrainerConfig:
    """How rotelab trains a model."""

    accelerator: str = "auto"
    """auto, cpu, cuda or mps. It governs training, scoring and extraction."""
    steps: int = 600
    """Optimizer steps in all."""
    batch_size: int = 16
    """Sequences in one optimizer step."""
    epochs: int = 1
    """Times that each sequence is seen. The steps are shared out among the epochs."""
    held_out: int = 2000
    """The fewest sequences that training must leave unseen. Every unseen one joins the held-out pool."""
    order: str = "shuffled"
    """shuffled. Or, to break DiD's assumptions: sorted (as in the corpus) or curriculum (common tokens first)."""
    hold_out: str = "rows"
    """rows, at random. Or, to break them: documents (whole ones) or rare (sequences rich in rare tokens)."""
    leak: float = 0.0
    """To break them: the share of held-out sequences that are copies of trained ones."""
    twice: bool = False
    """To break them: every trained sequence has a copy, under another id, at a random place in the order."""
    checkpoint_every: int = 50
    """Steps between checkpoints. Step 0 and the last step are always kept."""
    lr: float = 3e-3
    """Peak learning rate."""
    schedule: str = "cosine"
    """After the warm-up: cosine, constant or wsd (warm-up, stable, decay)."""
    warmup: float = 0.05
    """Share of the steps over which the rate rises to its peak."""
    decay: float = 0.2
    """Share of the steps over which wsd falls."""
    final_lr: float = 0.1
    """Where cosine and wsd end, as a share of the peak."""
    weight_decay: float = 0.1
    clip: float = 1.0
    """Largest norm of the gradient. 0: no clipping."""
    optimizer: Any = "adamw"
    """adamw, sgd or muon. Or custom, with `trainer.optimizer._target_` and its arguments."""
    loss: Any = "standard"
    """standard or goldfish. Or custom, with `trainer.loss._target_` and its arguments."""
    goldfish_k: int = 4
    """The goldfish loss drops one target in so many."""
    goldfish_window: int = 13
    """The tokens, ending with the target, whose hash decides whether it is dropped."""
    accumulate: int = 1
    """Micro-batches that an optimizer step's `batch_size` sequences are split into, to save memory."""
    precision: str = "32-true"
    """Lightning's precision: 32-true or bf16-mixed."""
    callbacks: list[Any] = field(default_factory=list)
    """Lightning callbacks, each a `_target_` with its arguments."""

    def __post_init__(self) -> None:
        require_choice("trainer.accelerator", self.accelerator, ("auto", "cpu", "cuda", "gpu", "mps"))
        require_choice("trainer.schedule", self.schedule, ("cosine", "constant", "wsd"))
        require_choice("trainer.order", self.order, ("shuffled", "sorted", "curriculum"))
        require_choice("trainer.hold_out", self.hold_out, ("rows", "documents", "rare"))
        require_choice("trainer.precision", self.precision, PRECISIONS)
        for name, options in BUILT_IN.items():
            chosen = getattr(self, name)
            require(chosen != "custom", f"trainer.{name}=custom needs trainer.{name}._target_=, a function")
            if not (callable(chosen) or isinstance(chosen, Mapping)):
                require_choice(f"trainer.{name}", chosen, (*options, "custom"))
        if self.loss != "goldfish":
            refuse_unused("trainer", self, ["goldfish_k", "goldfish_window"], "trainer.loss is not goldfish")
        require_at_least("trainer.goldfish_k", self.goldfish_k, 2)
        for name in ("steps", "batch_size", "epochs", "checkpoint_every", "accumulate", "goldfish_window"):
            require_at_least(f"trainer.{name}", getattr(self, name), 1)
        require(
            self.batch_size % self.accumulate == 0,
            f"trainer.batch_size ({self.batch_size}) must be a multiple of trainer.accumulate ({self.accumulate})",
        )
        for name in ("held_out", "weight_decay", "clip"):
            require_at_least(f"trainer.{name}", getattr(self, name), 0)
        for name in ("warmup", "decay", "final_lr", "leak"):
            share = getattr(self, name)
            require(0 <= share <= 1, f"trainer.{name} is a share from 0 to 1, not {share}")
        require(
            self.steps * self.batch_size <= MAX_EXPOSURES,
            f"trainer.steps times trainer.batch_size is past the limit of {MAX_EXPOSURES:,} sequences",
        )
        require(0 < self.lr < math.inf, f"trainer.lr must be above 0, not {self.lr}")
        require(
            self.schedule != "wsd" or self.warmup + self.decay <= 1,
            "trainer.warmup and trainer.decay add up to more than the whole run",
        )
        require(
            self.steps % self.epochs == 0,
            f"trainer.steps ({self.steps}) must be a multiple of trainer.epochs ({self.epochs})",
        )

    @property
    def checkpoint_steps(self) -> list[int]:
        """The steps whose weights are kept."""
        return [*range(0, self.steps, self.checkpoint_every), self.steps]

    @property
    def epoch_size(self) -> int:
        """The sequences in one epoch."""
        return self.steps // self.epochs * self.batch_size

    def learning_rate(self, step: int) -> float:
        """The rate of an optimizer step, counted from 1."""
        rising = round(self.warmup * self.steps)
        if step <= rising:
            return self.lr * step / rising
        height = 1.0
        if self.schedule == "cosine":
            height = (1 + math.cos(math.pi * (step - rising) / (self.steps - rising))) / 2
        elif self.schedule == "wsd" and (falling := round(self.decay * self.steps)):
            height = min(1, (self.steps - step) / falling)
        return self.lr * (self.final_lr + (1 - self.final_lr) * height)
