"""What scoring a model will cost, from timing one layer of its shape on this machine."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from rotelab.errors import InputError
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.linear import precision_context
from rotelab.scoring.loading import count_parameters, device_for, quieten_transformers
from rotelab.scoring.scores import score_batches, tile_positions


@dataclass(frozen=True)
class Cost:
    parameters: int
    non_embedding: int
    seconds_a_row: float
    memory_bytes: int
    device: str


def config_from(settings: dict[str, Any]) -> Any:
    try:
        return AutoConfig.for_model(**settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"transformers does not know the model type {settings.get('model_type')!r}") from error


def scoring_cost(config: Any, length: int, accelerator: str) -> Cost:
    quieten_transformers()
    device = device_for(accelerator)
    with torch.device("meta"):
        parameters, non_embedding = count_parameters(AutoModelForCausalLM.from_config(config))
    layers, shallow = config.num_hidden_layers, copy.deepcopy(config)
    shallow.num_hidden_layers = 1
    backbone = Backbone(AutoModelForCausalLM.from_config(shallow, dtype=torch.float32).to(device))
    rows = np.random.default_rng(0).integers(backbone.vocabulary, size=(backbone.batch_rows(length), length))

    def body() -> None:
        with precision_context("float32", device):
            backbone.hidden(backbone.ids(rows[:, :-1])).sum().item()

    whole = _seconds(lambda: list(score_batches(backbone, rows, None)))
    # A CPU holds each weight twice, once packed for its kernel. Activations are some 30 vectors a token.
    floats = parameters * (2 if device.type == "cpu" else 1) + 30 * rows.size * backbone.width
    floats += 2 * tile_positions(backbone) * backbone.logit_count
    seconds = (whole + (layers - 1) * _seconds(body)) / len(rows)
    return Cost(parameters, non_embedding, seconds, 4 * floats, device.type)


def _seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 1 and len(times) < 20):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))
