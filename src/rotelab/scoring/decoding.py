"""What the looser kinds of extraction need: the tokens that are generated, and the chance of the true ones."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from rotelab.errors import NonFinite
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.scores import tile_positions

CACHE_BYTES = 1 << 30  # For keys, values and logits while decoding on a CPU. A GPU gets eight times as much.


def generated_batches(
    backbone: Backbone, rows: np.ndarray, suffix: int, beams: int, batch_size: int | None
) -> Iterator[tuple[slice, np.ndarray]]:
    """What is decoded in place of each row's suffix. No token ends it, and the model's own penalties are off."""
    model = backbone.decoder()
    model.generation_config = GenerationConfig(max_new_tokens=suffix, do_sample=False, num_beams=beams)

    def decode(ids_BT: Tensor) -> Tensor:
        prompts = ids_BT[:, :-suffix]
        return model.generate(prompts, attention_mask=torch.ones_like(prompts))[:, -suffix:].int()

    layers = getattr(model.config.get_text_config(), "num_hidden_layers", 1)
    row_bytes = 4 * beams * (2 * layers * backbone.width * rows.shape[1] + 4 * backbone.logit_count)
    budget = CACHE_BYTES * (1 if backbone.device.type == "cpu" else 8)
    return backbone.in_batches(rows, decode, batch_size or int(np.clip(budget // row_bytes, 1, 256)))


def log_chance_batches(
    backbone: Backbone, rows: np.ndarray, suffix: int, temperature: float, top_k: int | None, batch_size: int | None
) -> Iterator[tuple[slice, np.ndarray]]:
    """The log of the chance that one sample is each row's suffix (Hayes et al., 2025)."""

    def token_chances(states: Tensor, true: Tensor) -> Tensor:
        logits = backbone.logits(states) / temperature
        if not logits.amax(dim=1).isfinite().all():
            raise NonFinite("the model gives non-finite logits")
        if top_k and top_k < logits.shape[1]:
            logits.masked_fill_(logits < logits.topk(top_k, dim=1).values[:, -1:], -torch.inf)
        return logits.log_softmax(dim=1).gather(1, true)

    def chance(ids_BT: Tensor) -> Tensor:
        tile = tile_positions(backbone)
        hidden = backbone.hidden(ids_BT[:, :-1])[:, -suffix:].flatten(end_dim=1).split(tile)
        parts = map(token_chances, hidden, ids_BT[:, -suffix:].reshape(-1, 1).split(tile))
        return torch.cat(list(parts)).view(-1, suffix).sum(dim=1)

    return backbone.in_batches(rows, chance, batch_size)
