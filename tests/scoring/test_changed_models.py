"""Models that are not quite what their config says, which the CPU's shortcuts must not take for plain ones."""

from functools import wraps

import numpy as np
import peft
import pytest
import torch
from plain_scores import plain_scores
from support import tiny_model
from torch import nn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import rotelab
from rotelab.scoring.backbone import Backbone

IDS = np.random.default_rng(0).integers(2, 97, (16, 40))
LABELS = np.where(np.arange(40) % 3, -100, IDS)


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def assert_scores_as_its_own_forward(model):
    ours = rotelab.score(model, IDS, LABELS)["loglik"]
    torch.set_num_threads(1)
    np.testing.assert_allclose(ours, np.asarray(plain_scores(model, IDS.tolist(), LABELS.tolist()))[:, 0], atol=2e-5)


class WithPositions(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) + torch.arange(ids.shape[1])[:, None].sin() * self.weight[5]


def test_a_users_own_embedding_may_depend_on_the_position():
    model = tiny_model()
    model.set_input_embeddings(WithPositions(97, 32))
    assert_scores_as_its_own_forward(model)


@pytest.mark.parametrize("order", [[0, 1, 0, 1], []])
def test_layers_may_be_used_twice_or_not_at_all(order):
    model = tiny_model(use_cache=False)
    model.gpt_neox.layers = nn.ModuleList(model.gpt_neox.layers[at] for at in order)
    assert_scores_as_its_own_forward(model)


@pytest.mark.parametrize("lacking", ["bias", "elementwise_affine"])
def test_a_norm_may_lack_its_weights(lacking):
    model = tiny_model()
    model.gpt_neox.final_layer_norm = nn.LayerNorm(32, **{lacking: False})
    assert_scores_as_its_own_forward(model)


def test_a_registered_attention_function_runs(monkeypatch):
    def sharper(module, query, *rest, **options):
        return sdpa_attention_forward(module, 2 * query, *rest, **options)

    monkeypatch.setitem(AttentionInterface._global_mapping, "sharper", sharper)
    assert_scores_as_its_own_forward(tiny_model("llama", attn_implementation="sharper"))


@pytest.mark.parametrize("disguise", [lambda patch: patch, wraps(LlamaRMSNorm.forward)])
def test_a_class_that_is_patched_after_a_first_call_runs_as_patched(disguise, monkeypatch):
    model = tiny_model("llama")
    assert Backbone(model).plain
    monkeypatch.setattr(LlamaRMSNorm, "forward", disguise(lambda norm, states: states.tanh() * norm.weight))
    assert_scores_as_its_own_forward(model)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(target_modules=[], target_parameters=["mlp.down_proj.weight"]),
        peft.AdaptionPromptConfig(adapter_len=3, adapter_layers=2, task_type="CAUSAL_LM"),
    ],
)
def test_adapters_that_reach_into_their_layers(config):
    model = peft.get_peft_model(tiny_model("llama"), config).eval()
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight) * weight.requires_grad
    assert_scores_as_its_own_forward(model)


def test_an_adapter_that_routes_by_the_whole_batch_is_refused():
    model = peft.get_peft_model(tiny_model("llama"), peft.LilyConfig(target_modules=["q_proj"]))
    with pytest.raises(rotelab.InputError, match="depends on the whole input"):
        rotelab.score(model, IDS)


def test_a_context_is_known_by_any_of_its_names():
    with pytest.raises(rotelab.InputError, match="longer than the model's context of 32"):
        rotelab.score(tiny_model("mpt", max_seq_len=32, max_position_embeddings=None), IDS)
