"""Ragged and masked sequences, and outcomes, against a plain computation on whole logits."""

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_scores import masked_examples, plain_scores, plain_token_scores
from support import greedy, tiny_model
from transformers import BatchEncoding

import rotelab
from rotelab.outcomes import Outcome
from rotelab.scoring.backbone import Backbone

IDS, LABELS = masked_examples()
TOKEN = st.tuples(st.integers(2, 96), st.booleans())


@pytest.fixture(scope="module")
def model():
    return tiny_model()


def padded(lists, value, side):
    width = max(map(len, lists))
    pads = [[value] * (width - len(items)) for items in lists]
    return [items + pad if side == "right" else pad + items for items, pad in zip(lists, pads, strict=True)]


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.lists(st.lists(TOKEN, max_size=30), max_size=6), st.sampled_from([None, 1, 3]))
def test_any_lengths_masks_and_batches_give_the_plain_scores(model, examples, batch_size):
    ids = [IDS[0], *([token for token, _ in example] for example in examples), IDS[0]]
    labels = [LABELS[0], *([token if seen else -100 for token, seen in example] for example in examples), IDS[0]]
    scores = rotelab.score(model, ids, labels, batch_size=batch_size)
    np.testing.assert_allclose(scores, plain_scores(model, ids, labels), atol=2e-5)


@pytest.mark.parametrize("side", ["left", "right"])
def test_every_form_of_input_gives_the_same_scores(model, side):
    columns = {
        "input_ids": padded(IDS, 0, side),
        "labels": padded(LABELS, -100, side),
        "attention_mask": padded([[1] * len(ids) for ids in IDS], 0, side),
    }
    expected = plain_scores(model, IDS, LABELS)
    forms = [
        columns,
        BatchEncoding(columns, tensor_type="pt"),
        pd.DataFrame(columns),
        datasets.Dataset.from_dict(columns),
    ]
    for form in forms:
        np.testing.assert_allclose(rotelab.score(model, form), expected, atol=2e-5)
    bare = np.array(padded(IDS, model.config.pad_token_id, side))
    np.testing.assert_allclose(rotelab.score(model, bare), plain_scores(model, IDS), atol=2e-5)


def test_per_token_scores_name_their_places(model):
    ids, labels = [*IDS, IDS[2]], [*LABELS, LABELS[2]]
    table = rotelab.score(model, ids, labels, per_token=True)
    places = [(n, at, token) for n, row in enumerate(labels) for at, token in enumerate(row) if at and token >= 0]
    assert list(table.iloc[:, :3].itertuples(index=False, name=None)) == places
    expected = np.vstack([plain_token_scores(model, *example) for example in zip(ids, labels, strict=True)])
    np.testing.assert_allclose(table[["loglik", "accuracy", "rank", "entropy"]], expected, atol=2e-5)


def test_copies_are_scored_once_and_only_targets_reach_the_head(model, monkeypatch):
    positions, logits = [], Backbone.logits
    monkeypatch.setattr(Backbone, "logits", lambda self, hidden: positions.append(len(hidden)) or logits(self, hidden))
    rotelab.score(model, IDS * 3, LABELS * 3)
    assert sum(positions) == sum(label >= 0 for labels in LABELS for label in labels[1:])


def test_outcomes_get_true_log_probabilities_and_cannot_disturb_one_another(model):
    def spoiler(log_probs, targets):
        total = log_probs.exp().sum(dim=1)
        log_probs.zero_(), targets.zero_()
        return total.numpy()

    loss = Outcome(
        lambda log_probs, targets: torch.nn.functional.nll_loss(log_probs, targets, reduction="none"), "loss"
    )
    scores = rotelab.score(model, IDS, LABELS, outcomes=[spoiler, loss, "rank"])
    expected = plain_scores(model, IDS, LABELS)
    assert list(scores) == ["spoiler", "loss", "rank"]
    np.testing.assert_allclose(scores, np.c_[np.ones(len(IDS)), -expected[:, 0], expected[:, 2]], atol=2e-5)


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        (["perplexity"], "must be one of loglik"),
        ([], "at least one"),
        ([lambda p, t: p.mean()], "one value for each target, not shape"),
        ([lambda p, t: p[:, 0] / 0], "lambda gives non-finite"),
        ([lambda p, t: p @ t], "the outcome lambda failed: RuntimeError"),
        ([lambda p, t: p[:, 0], lambda p, t: p[:, 1]], "two outcomes are named lambda"),
    ],
)
def test_bad_outcomes_are_refused(model, outcomes, message):
    with pytest.raises(rotelab.InputError, match=message):
        rotelab.score(model, IDS, outcomes=outcomes)


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_suffix_is_the_last_real_tokens(model, side):
    ids = [greedy(model, [prompt], 6)[0].tolist() for prompt in IDS]
    for spoilt in ids[::2]:
        spoilt[-1] = (spoilt[-1] + 1) % 97
    ids.append([5, 6, 7])
    batch = {"input_ids": padded(ids, 0, side), "attention_mask": padded([[1] * len(row) for row in ids], 0, side)}
    assert rotelab.extractable(model, batch, 6).tolist() == [*(at % 2 == 1 for at in range(len(IDS))), False]
