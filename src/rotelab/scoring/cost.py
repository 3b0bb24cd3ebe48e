"""Estimates what scoring a model will cost, by timing one layer of its shape on this machine."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from rotelab.data.sequences import Sequences
from rotelab.errors import InputError
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.batching import batch_tokens, can_thread, in_batches, tile_positions
from rotelab.scoring.loading import count_parameters, device_for, quieten_transformers
from rotelab.scoring.scores import score_batches
from rotelab.scoring.threads import MOST_WORKERS, worker_count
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
    backbone.lean = is_large(parameters)  # So that it takes as many threads as the whole model would.
    workers = worker_count(MOST_WORKERS) if can_thread(backbone) else 1
    count = workers * max(1, batch_tokens(backbone) // length)
    ids = np.random.default_rng(0).integers(backbone.vocabulary, size=(count, length))

    def body(batch: np.ndarray) -> Tensor:
        return backbone.hidden(backbone.tensor(ids[batch, :-1])).sum()

    whole = _seconds(lambda: list(score_batches(backbone, Sequences.from_array(ids), None)))
    layer = _seconds(lambda: list(in_batches(backbone, np.full(count, length - 1), body, None)))
    # A CPU holds a small model's weights twice, once packed for its kernel. Activations are some 30 vectors a token.
    weights = (stored_bytes or 4 * parameters) if backbone.lean else parameters * (8 if device.type == "cpu" else 4)
    tile = tile_positions(backbone) * (backbone.head.block if backbone.head else backbone.logit_count)
    floats = 30 * ids.size * backbone.width + 4 * workers * tile
    seconds = (whole + (layers - 1) * layer) / count
    return Cost(parameters, non_embedding, seconds, weights + 4 * floats, device.type)


def _seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 1 and len(times) < 20):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))
