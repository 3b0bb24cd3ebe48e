"""Masked examples, and their scores from a model's whole logits, one sequence at a time."""

import numpy as np
import torch


def masked_examples(count=8, vocabulary=97, seed=0):
    """Ids and labels of unequal lengths, with masked prompts, and some with a masked end."""
    rng = np.random.default_rng(seed)
    ids = [rng.integers(2, vocabulary, rng.integers(8, 30)).tolist() for _ in range(count)]
    labels = []
    for tokens in ids:
        prompt, end = rng.integers(0, len(tokens) - 4), len(tokens) - rng.integers(0, 3)
        labels.append([token if prompt <= at < end else -100 for at, token in enumerate(tokens)])
    return ids, labels


def plain_token_scores(model, ids, labels):
    counted = torch.tensor(labels[1:]) != -100
    if not counted.any():
        return np.full((1, 4), np.nan)
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([ids[:-1]])).logits[0, counted].double()
    true, log_probs = torch.tensor(ids[1:])[counted, None], logits.log_softmax(-1)
    parts = [
        log_probs.gather(1, true)[:, 0],
        logits.argmax(1) == true[:, 0],
        (logits > logits.gather(1, true)).sum(1),
        torch.special.entr(log_probs.exp()).sum(1),
    ]
    return torch.stack([part.double() for part in parts], 1).numpy()


def plain_scores(model, ids, labels=None):
    return np.array([plain_token_scores(model, *example).mean(0) for example in zip(ids, labels or ids, strict=True)])
