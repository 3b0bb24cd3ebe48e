"""The blockwise loss equals transformers' own, and goldfish drops the same tokens of a passage wherever it lies."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import tiny_model

from rotelab.data.goldfish import dropped_targets
from rotelab.data.sequences import Sequences
from rotelab.settings.model import FinetuneConfig
from rotelab.settings.trainer import TrainerConfig
from rotelab.training import head
from rotelab.training.losses import inputs_and_targets, make_loss
from rotelab.training.spec import TrainingSpec

SPEC = TrainingSpec(FinetuneConfig(path="any"), TrainerConfig(), None, None, 97, None, 0)


def gradient(loss, model):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])


def exact_loss(model, inputs, targets):
    exact = copy.deepcopy(model).double()
    loss = torch.nn.functional.cross_entropy(exact(inputs).logits.transpose(1, 2), targets)
    return loss.item(), gradient(loss, exact)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gpt2", {}),
        ("phi", {}),
        ("granite", {"logits_scaling": 3.0}),
        ("gemma2", {"final_logit_softcapping": 2.0, "num_key_value_heads": 2, "head_dim": 8}),
    ],
)
def test_the_loss_in_blocks_equals_that_of_whole_logits(monkeypatch, kind, options):
    monkeypatch.setattr(head, "CPU_BLOCK", (7, 40))
    rng, model = np.random.default_rng(0), tiny_model(kind, **options)
    if (bias := model.get_output_embeddings().bias) is not None:
        bias.data.normal_()
    sequences = Sequences.from_lengths(rng.integers(2, 97, 30), [12, 1, 17], rng.random(30) < 0.7)
    inputs, targets = inputs_and_targets(sequences, SPEC.trainer)
    expected, expected_gradient = exact_loss(model, inputs, targets)

    loss_of, logits = make_loss(model, SPEC), []
    model.get_output_embeddings().register_forward_hook(lambda *call: logits.append(call[-1].numel()))
    loss = loss_of(inputs, targets)
    assert loss.item() == pytest.approx(expected, abs=1e-5) and logits == [0]
    assert (gradient(loss, model) - expected_gradient).norm() < 1e-4 * expected_gradient.norm()
    assert loss_of(inputs, torch.full_like(targets, -100)) == 0


def test_pythias_gradient_is_that_of_float64(pretrained):
    model = pretrained("EleutherAI/pythia-14m", dtype=torch.float32)
    text = __doc__ + " It was the best of times, it was the worst of times, it was the age of wisdom." * 2
    ids = pretrained("EleutherAI/pythia-14m", "AutoTokenizer")(text, return_tensors="np").input_ids
    inputs, targets = inputs_and_targets(Sequences.from_array(ids), SPEC.trainer)
    _, expected = exact_loss(model, inputs, targets)
    assert (gradient(make_loss(model, SPEC)(inputs, targets), model) - expected).norm() < 0.01 * expected.norm()


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), st.lists(st.integers(0, 5), max_size=9), st.integers(2, 6))
def test_goldfish_drops_the_same_tokens_of_a_passage_wherever_it_recurs(passage, before, window):
    both = Sequences.from_lengths(np.array(passage + before + passage), [len(passage), len(before + passage)])
    dropped = dropped_targets(both, 3, window)
    alone, later = dropped[: len(passage)], dropped[-len(passage) :]
    assert not alone[: window - 1].any() and np.array_equal(alone[window - 1 :], later[window - 1 :])


def test_goldfish_drops_one_in_k_by_the_order_of_the_window_even_with_a_zero_in_it():
    windows = np.random.default_rng(0).integers(1, 1000, (20_000, 4)) * [1, 0, 1, 1]
    plain, swapped = (
        dropped_targets(Sequences.from_array(rows), 4, 4)[3::4] for rows in (windows, windows[:, [2, 1, 0, 3]])
    )
    assert plain.mean() == pytest.approx(1 / 4, abs=0.01)
    assert (plain & swapped).mean() == pytest.approx(1 / 16, abs=0.01)
