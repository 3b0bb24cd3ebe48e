"""Estimates what scoring a model will cost, by timing one layer of its shape on this machine."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from rotelab.data.sequences import Sequences
from rotelab.errors import InputError
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.batching import batch_tokens, tile_positions
from rotelab.scoring.loading import count_parameters, device_for, quieten_transformers
from rotelab.scoring.precision import precision_context
from rotelab.scoring.scores import score_batches
from rotelab.scoring.widening import is_large


@dataclass(frozen=True)
class Cost:
    """A model's size, and what scoring it takes on a device."""

    parameters: int
    non_embedding: int
    seconds_per_sequence: float
    memory_bytes: int  # On the device.
    device: str


def config_from(settings: dict[str, Any]) -> Any:
    """Builds transformers' config from the contents of a config.json."""
    try:
        return AutoConfig.for_model(**settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"transformers does not know the model type {settings.get('model_type')!r}") from error


@quieten_transformers()
def scoring_cost(config: Any, length: int, accelerator: str, stored_bytes: int | None = None) -> Cost:
    """Estimates the time and memory that scoring sequences of this length takes. `stored_bytes` is the files' size."""
    device = device_for(accelerator)
    with torch.device("meta"):
        parameters, non_embedding = count_parameters(AutoModelForCausalLM.from_config(config))
    layers, shallow = config.num_hidden_layers, copy.deepcopy(config)
    shallow.num_hidden_layers = 1
    with torch.random.fork_rng(devices=[]):
        backbone = Backbone(AutoModelForCausalLM.from_config(shallow, dtype=torch.float32).to(device))
    count = max(1, batch_tokens(backbone) // length)
    ids = np.random.default_rng(0).integers(backbone.vocabulary, size=(count, length))

    def body() -> None:
        with precision_context("float32", device):
            backbone.hidden(backbone.tensor(ids[:, :-1])).sum().item()

    whole = _seconds(lambda: list(score_batches(backbone, Sequences.from_array(ids), None)))
    # A CPU holds a small model's weights twice, once packed for its kernel. Activations are some 30 vectors a token.
    weights = (
        (stored_bytes or 4 * parameters) if is_large(parameters) else parameters * (8 if device.type == "cpu" else 4)
    )
    floats = 30 * ids.size * backbone.width + 3 * tile_positions(backbone) * backbone.logit_count
    seconds = (whole + (layers - 1) * _seconds(body)) / count
    return Cost(parameters, non_embedding, seconds, weights + 4 * floats, device.type)


def _seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 1 and len(times) < 20):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))
