import platform

import numpy as np
import pytest
import torch
from common import prose_rows
from support import tiny_model, whole_logits_scores

import rotelab
from rotelab.data.sequences import Sequences
from rotelab.scoring import head as heads
from rotelab.scoring import linear as products
from rotelab.scoring import scores as scoring
from rotelab.scoring.backbone import Backbone

ROWS = np.random.default_rng(0).integers(0, 97, (9, 20))
ARCHITECTURES = {
    "gpt_neox": {},
    "gpt2": {},
    "llama": {"num_key_value_heads": 2},
    "gptj": {"rotary_dim": 4},  # Its head has a bias,
    "cohere": {"logit_scale": 0.25},  # these scale their logits,
    "granite": {"logits_scaling": 3.0},
    "gemma2": {"final_logit_softcapping": 2.0, "head_dim": 8, "num_key_value_heads": 2},  # this caps them,
    "opt": {"word_embed_proj_dim": 16, "ffn_dim": 64},  # and this projects before its head.
}


@pytest.fixture(params=["blas", "onednn"])
def kernel(request, monkeypatch):
    """Both, whichever this processor would get."""
    if request.param == "onednn" and platform.machine() != "x86_64":
        pytest.skip("oneDNN is used only on x86")
    for name in ("uses_onednn", "has_fast_products"):
        monkeypatch.setattr(products, name, lambda _: request.param == "onednn")


@pytest.fixture(params=["whole", "blocks"])
def vocabulary(request, monkeypatch):
    if request.param == "blocks":
        monkeypatch.setattr(heads, "CPU_BLOCK", 40)
        monkeypatch.setattr(heads, "UNSPLIT", 40)


def scores_in(model, precision, rows=ROWS):
    batches = scoring.score_batches(Backbone(model, precision), Sequences.from_array(rows), None)
    return np.concatenate([values for _, values in batches])


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_scores_equal_whole_logits(kind, kernel, vocabulary):
    model = tiny_model(kind, **ARCHITECTURES[kind])
    if (bias := model.get_output_embeddings().bias) is not None:
        bias.data.normal_()
    expected = whole_logits_scores(model, ROWS)
    np.testing.assert_allclose(rotelab.score(model, ROWS), expected, atol=2e-5)
    np.testing.assert_allclose(scores_in(model, "float16")[:, 0], expected[:, 0], atol=0.02)


def test_loglik_is_the_models_own_loss():
    model, ids = tiny_model(), torch.as_tensor(ROWS)
    assert rotelab.score(model, ids)["loglik"].mean() == pytest.approx(-model(ids, labels=ids).loss.item(), abs=1e-5)


def test_batches_tiles_and_row_order_change_nothing(monkeypatch, kernel, vocabulary):
    model = tiny_model()
    expected = rotelab.score(model, ROWS).to_numpy()
    monkeypatch.setattr(scoring, "tile_positions", lambda *_, **__: 7)
    for size in (1, 4):
        np.testing.assert_allclose(rotelab.score(model, ROWS[::-1], batch_size=size)[::-1], expected, atol=2e-6)


def test_a_tie_is_correct_only_for_the_token_that_greedy_decoding_picks():
    model = tiny_model()
    model.get_output_embeddings().weight.data.zero_()
    scores = rotelab.score(model, [[5, 0, 0, 3, 4]])
    assert scores.iloc[0].tolist() == pytest.approx([-np.log(97), 0.5, 0, np.log(97)])

    model = tiny_model(vocabulary=6)
    head = model.get_output_embeddings().weight.data
    head[3:] = head[:3]
    scores = rotelab.score(model, ROWS % 6)
    # PyTorch's own product rounds equal columns differently, so the reference's ties are made exact.
    model.get_output_embeddings().register_forward_hook(lambda _, inputs, logits: logits[..., :3].repeat(1, 1, 2))
    np.testing.assert_allclose(scores, whole_logits_scores(model, ROWS % 6), atol=2e-5)


def test_a_half_precision_model_is_scored_in_float32_and_left_as_it_was():
    model = tiny_model("gpt2").half().train()
    model.transformer.h[0].attn.c_attn.bias.data[32:64] = 30_000  # The keys'.
    scores = rotelab.score(model, ROWS)
    assert model.dtype == torch.float16 and model.training
    np.testing.assert_allclose(scores["loglik"], whole_logits_scores(model.float().eval(), ROWS)[:, 0], atol=0.01)


def test_shared_offsets_in_keys_and_logits_cost_no_precision():
    model = tiny_model("gpt2", tie_word_embeddings=False)
    expected = whole_logits_scores(model, ROWS)[:, 0]
    model.transformer.h[0].attn.c_attn.bias.data[32:64] = 300
    model.lm_head.weight.data += 20 * torch.randn(32)
    ours = np.abs(scores_in(model, "bfloat16")[:, 0] - expected).mean()
    assert ours < np.abs(whole_logits_scores(model.bfloat16(), ROWS)[:, 0] - expected).mean() / 4


def test_the_batch_shrinks_when_memory_runs_out(monkeypatch):
    model, hidden = tiny_model(), Backbone.hidden

    def cramped(self, ids):
        if len(ids) > 2:
            raise torch.OutOfMemoryError
        return hidden(self, ids)

    monkeypatch.setattr(Backbone, "hidden", cramped)
    np.testing.assert_allclose(rotelab.score(model, ROWS), whole_logits_scores(model, ROWS), atol=2e-5)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([[2, 97]], "id 97 is outside"),
        ([[2, -100]], "id -100 is outside"),
        ([[2] * 66], "longer than the model's context of 64"),
        ([[2]], "at least 2 tokens"),
        ([1, 2], r"\[sequences, length\]"),
        ([[1.5, 2]], "integer ids"),
    ],
)
def test_bad_tokens_are_refused(tokens, message):
    with pytest.raises(rotelab.InputError, match=message):
        rotelab.score(tiny_model(), tokens)


def test_unsuitable_models_are_refused(vocabulary):
    broken = tiny_model()
    broken.get_input_embeddings().weight.data[ROWS[0, 3]] = torch.nan
    for model, message in [
        (broken, "non-finite"),
        (tiny_model("bert"), "not causal"),
        (broken.base_model, "not a causal"),
    ]:
        with pytest.raises(rotelab.InputError, match=message):
            rotelab.score(model, ROWS)


def test_pythia_scores_equal_whole_logits(pretrained):
    name = "EleutherAI/pythia-70m-deduped"
    model, rows = pretrained(name), prose_rows(pretrained(name, "AutoTokenizer"), 3, 129)
    scores = rotelab.score(model, rows)
    expected = whole_logits_scores(model.double(), rows)
    np.testing.assert_allclose(scores, expected, atol=5e-4, rtol=1e-3)
    np.testing.assert_allclose(scores["loglik"], expected[:, 0], atol=1e-5)
