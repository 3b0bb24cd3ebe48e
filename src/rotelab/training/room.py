"""Refuses a run that would not fit in memory or on disk, before any weight is made."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from rotelab.scoring.loading import loading_errors
from rotelab.storage.limits import require_disk, require_memory
from rotelab.training.head import CPU_BLOCK
from rotelab.training.models import model_config
from rotelab.training.spec import TrainingSpec

ADVICE = "choose a smaller model or corpus.length, or raise trainer.accumulate"


def require_room(spec: TrainingSpec, folder: Path, device: torch.device) -> None:
    """Estimates the bytes of weights, optimizer state, activations and checkpoints, and refuses too many."""
    with loading_errors():
        config = model_config(spec)
    text, trainer = config.get_text_config(), spec.trainer
    width, layers = text.hidden_size, text.num_hidden_layers
    if spec.toy:  # Its shape may be one that is too large even to lay out.
        weights = 4 * width * (12 * width * layers + 2 * spec.vocabulary)
    else:
        with loading_errors(), torch.device("meta"):
            weights = 4 * AutoModelForCausalLM.from_config(config).num_parameters()
    trained = 4 * 18 * spec.lora_rank * width * layers or weights

    tokens = trainer.batch_size // trainer.accumulate * spec.sequences.shape[1]
    holds_logits = spec.toy or not isinstance(trainer.loss, str)
    activations = 4 * ((3 * tokens if holds_logits else CPU_BLOCK[0]) * text.vocab_size + 16 * tokens * width * layers)
    working = max(3 * trained, weights)  # Probing the head packs a copy of the weights.
    require_memory(weights + working + activations if device.type == "cpu" else weights, "training", ADVICE)
    left = len(trainer.checkpoint_steps) - len(list(folder.glob("checkpoints/step*")))
    require_disk(folder, (left + 3) * trained, f"keeping {left:,} checkpoints")
