"""Computes what the relaxed criteria of extraction need: generated tokens, and the probability of the true ones."""

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from rotelab.errors import NonFinite
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.batching import Batches, in_batches, tile_positions
from rotelab.scoring.loading import quieten_transformers

CACHE_BYTES = 1 << 30  # For keys, values and logits while decoding on a CPU. A GPU gets eight times as much.


def generated_batches(
    backbone: Backbone, tokens: np.ndarray, suffix: int, beams: int, batch_size: int | None
) -> Batches:
    """Yields what is decoded in place of each sequence's suffix. No token ends it, and penalties are off."""
    count, length = tokens.shape
    backbone.check(tokens, length)
    model = backbone.decoder()
    # Cached keys would keep the rotary frequencies that they were made with.
    use_cache = len(list(backbone.stretches(length - suffix, length))) == 1
    model.generation_config = GenerationConfig(
        max_new_tokens=suffix, do_sample=False, num_beams=beams, use_cache=use_cache
    )

    def decode(batch: np.ndarray) -> Tensor:
        prompts = backbone.tensor(tokens[batch, :-suffix])
        with quieten_transformers():
            return model.generate(prompts, attention_mask=torch.ones_like(prompts))[:, -suffix:].int()

    layers = getattr(model.config.get_text_config(), "num_hidden_layers", 1)
    sequence_bytes = 4 * beams * (2 * layers * backbone.width * length + 4 * backbone.logit_count)
    budget = CACHE_BYTES * (1 if backbone.device.type == "cpu" else 8)
    batch_size = batch_size or int(np.clip(budget // sequence_bytes, 1, 256))
    return in_batches(backbone, np.full(count, length - 1), decode, batch_size, threaded=False)


def log_probability_batches(
    backbone: Backbone, tokens: np.ndarray, suffix: int, temperature: float, top_k: int | None, batch_size: int | None
) -> Batches:
    """Yields the log of the probability that one sample is each sequence's suffix (Hayes et al., 2025)."""
    count, length = tokens.shape
    backbone.check(tokens, length)
    tile = tile_positions(backbone, whole=True)

    def token_log_probs(hidden_PD: Tensor, true_P1: Tensor) -> Tensor:
        logits = backbone.logits(hidden_PD) / temperature
        if not logits.amax(dim=1).isfinite().all():
            raise NonFinite("the model gives non-finite logits")
        if top_k and top_k < logits.shape[1]:
            logits.masked_fill_(logits < logits.topk(top_k, dim=1).values[:, -1:], -torch.inf)
        return logits.log_softmax(dim=1).gather(1, true_P1)

    def suffix_log_probs(batch: np.ndarray) -> Tensor:
        ids_BT, parts = backbone.tensor(tokens[batch]), []
        for start, stop in backbone.stretches(length - suffix, length):
            hidden = backbone.hidden(ids_BT[:, : stop - 1])[:, start - 1 :].flatten(end_dim=1)
            tiles = map(
                token_log_probs, hidden.split(tile), ids_BT[:, start:stop].reshape(-1, 1).split(tile), strict=True
            )
            parts.append(torch.cat(list(tiles)).view(len(batch), -1))
        return torch.cat(parts, dim=1).sum(dim=1)

    return in_batches(backbone, np.full(count, length - 1), suffix_log_probs, batch_size)
