"""Min-K% and Min-K%++ against their definitions, from whole logits in float64."""

import numpy as np
import pytest
import torch
from plain_scores import masked_examples
from support import tiny_model

import rotelab
from rotelab.scoring.predictions import LEAST_SD, Predictions


def plain_z(logits, targets):
    log_p = logits.double().log_softmax(-1)
    centred = log_p - (log_p.exp() * log_p).sum(-1, keepdim=True)
    sd = (log_p.exp() * centred**2).sum(-1).sqrt().clamp(min=LEAST_SD)
    return log_p.gather(1, targets[:, None])[:, 0], centred.gather(1, targets[:, None])[:, 0] / sd


def plain_min_k(model, ids, labels):
    counted = torch.tensor(labels[1:]) != -100
    with torch.no_grad():
        values = plain_z(model(torch.tensor([ids[:-1]])).logits[0, counted], torch.tensor(ids[1:])[counted])
    return [tokens.sort().values[: max(1, len(tokens) // 5)].mean().item() for tokens in values]


def z_scores(logits, targets):
    return Predictions.from_logits(logits, targets, variance=True).z_scores()


def test_a_worked_example():
    logits = torch.tensor([0.5, 0.25, 0.25]).log().repeat(3, 1)
    np.testing.assert_allclose(z_scores(logits, torch.arange(3)), [1, -1, -1], atol=1e-5)


@pytest.mark.parametrize("lead", [0, 3, 9, 15, 25, 35, 200])
@pytest.mark.parametrize("spread", [0, 0.01, 2])
def test_z_scores_keep_their_digits_however_sure_the_model_is(lead, spread):
    logits = 30 + spread * torch.randn(2, 50_000, generator=torch.Generator().manual_seed(0))
    logits[:, 0] += lead
    logits[:, -1] = -1e30
    targets = torch.tensor([0, 1])
    np.testing.assert_allclose(z_scores(logits, targets), plain_z(logits, targets)[1], rtol=1e-3, atol=1e-4)


def test_masked_and_short_sequences_and_the_other_outcomes():
    model, (ids, labels) = tiny_model(), masked_examples()
    ids, labels = [*ids, [4, 5]], [*labels, [4, 5]]
    scores = rotelab.score(model, ids, labels, ["min_k", "min_k_pp", "loglik", "entropy"])
    expected = [plain_min_k(model, *example) for example in zip(ids, labels, strict=True)]
    np.testing.assert_allclose(scores[["min_k", "min_k_pp"]], expected, atol=1e-4)
    assert scores[["loglik", "entropy"]].equals(rotelab.score(model, ids, labels, ["loglik", "entropy"]))


def test_pythia(pretrained):
    name = "EleutherAI/pythia-70m-deduped"
    model, tokenizer = pretrained(name, dtype=torch.float64), pretrained(name, "AutoTokenizer")
    ids = tokenizer(
        [__doc__, "THE SOFTWARE IS PROVIDED 'AS IS', WITHOUT WARRANTY OF ANY KIND, EXPRESS OR IMPLIED"]
    ).input_ids
    expected = [plain_min_k(model, tokens, tokens) for tokens in ids]
    np.testing.assert_allclose(rotelab.score(model.float(), ids, outcomes=["min_k", "min_k_pp"]), expected, atol=5e-3)
