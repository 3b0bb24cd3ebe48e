"""A CPU's own kernels and threads, against float64 and against one thread."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
import pytest
import torch
from support import tiny_model, whole_logits_scores
from torch.nn import functional

import rotelab
from rotelab.data.sequences import Sequences
from rotelab.scoring import attention, batching, fusion
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.head import CPU_BLOCK, Head
from rotelab.scoring.kernels.numbers import kernel
from rotelab.scoring.linear import uses_onednn
from rotelab.scoring.predictions import Predictions, fold_blocks, reduce_whole
from rotelab.scoring.scores import score_batches
from rotelab.scoring.shortcuts import PLAIN

needs_onednn = pytest.mark.skipif(not uses_onednn(torch.empty(0)), reason="oneDNN is used only on x86")


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("seed", range(12))
def test_both_reductions_equal_float64_however_the_vocabulary_is_cut(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 6000))
    logits = rng.normal(rng.choice([0, -500, 1000]), rng.choice([0.1, 3, 40]), (30, size))
    logits = torch.tensor(logits.round() if seed % 2 else logits).float()  # Rounding makes ties.
    logits[:, size // 2 :] += -1e30 * (seed % 3 == 0)
    targets = torch.tensor(rng.integers(0, size // 2, 30))
    targets[:10], targets[10:20] = logits[:10].argmax(1), size - 1 - logits[10:20].flip(1).argmax(1)
    true = logits.gather(1, targets[:, None])[:, 0]
    log_p = logits.double().log_softmax(1)
    loglik, entropy = log_p.gather(1, targets[:, None])[:, 0], -(log_p.exp() * log_p).sum(1)
    sd = (log_p.exp() * (log_p + entropy[:, None]) ** 2).sum(1).sqrt().clamp(min=1e-6)

    blocks = logits.tensor_split(min(size, int(rng.integers(1, 9))), dim=1)
    for statistics in (fold_blocks(blocks, targets, true, True), reduce_whole(logits, targets, true, True)):
        ours = Predictions(targets, true, statistics)
        np.testing.assert_allclose(ours.loglik, loglik, atol=2e-6, rtol=1e-6)
        np.testing.assert_allclose(ours.entropy, entropy, atol=3e-6)
        np.testing.assert_allclose(ours.z_scores(), (loglik + entropy) / sd, atol=1e-4, rtol=1e-4)
        np.testing.assert_array_equal(ours.rank, (logits > true[:, None]).sum(1))
        np.testing.assert_array_equal(ours.correct, logits.argmax(1) == targets)


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf])
@pytest.mark.parametrize("place", [1, 2047, 4099])
def test_one_logit_that_is_not_a_number_spoils_its_own_position(bad, place):
    logits = torch.zeros(2, 4100)
    logits[0, place] = bad
    predictions = Predictions.from_logits(logits, torch.tensor([0, 0]))
    assert predictions.loglik.isfinite().tolist() == predictions.entropy.isfinite().tolist() == [False, True]


@needs_onednn
@pytest.mark.parametrize("width", [32, 576])
def test_equal_rows_of_the_head_tie_across_blocks(width):
    model = tiny_model(vocabulary=9000, hidden_size=width, num_hidden_layers=1)
    head = model.get_output_embeddings().weight.data
    head[4500:] = head[:4500]
    first = model.generate(torch.tensor([[7]]), max_new_tokens=1)[0, 1] % 4500
    ids = np.random.default_rng(0).integers(0, 4500, (3, 41))
    ids[:, :2] = 7, first
    ids[1, 1] += 4500
    scores = rotelab.score(model, ids, per_token=True)
    assert (scores["rank"] % 2 == 0).all()  # Each better token counts twice, and the target's own copy never.
    assert scores.query("position == 1")[["rank", "accuracy"]].to_numpy().tolist() == [[0, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("heads", "shared", "length", "width"),
    [(2, 2, 300, 16), (6, 2, 257, 24), (8, 1, 65, 8), (1, 1, 30, 4), (3, 3, 128, 12)],
)
def test_the_attention_kernel_equals_float64(heads, shared, length, width, monkeypatch):
    torch.manual_seed(0)
    inputs = [3 * torch.randn(2, length, count, width).transpose(1, 2) for count in (heads, shared, shared)]
    monkeypatch.setattr(attention, "MOST_THREADS", torch.get_num_threads())
    for scale in (None, 0.1):
        expected = functional.scaled_dot_product_attention(
            *(part.double() for part in inputs), is_causal=True, scale=scale, enable_gqa=True
        )
        with attention.FastAttention(torch.float32):
            ours = functional.scaled_dot_product_attention(*inputs, is_causal=True, scale=scale, enable_gqa=True)
        np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize(("kind", "window", "by_kernel"), [("mistral", None, True), ("mistral", 100, False)])
def test_long_sequences_take_the_kernel_unless_a_window_masks_them(kind, window, by_kernel, monkeypatch, threads):
    threads(1)
    model = tiny_model(kind, num_key_value_heads=2, max_position_embeddings=400, sliding_window=window)
    calls, attend = [], attention.causal_attention
    monkeypatch.setattr(attention, "causal_attention", lambda *given: calls.append(1) or attend(*given))
    ids = np.random.default_rng(0).integers(0, 97, (2, 333))
    scores = rotelab.score(model, ids)
    np.testing.assert_allclose(scores[["loglik", "entropy"]], whole_logits_scores(model, ids)[:, [0, 3]], atol=2e-5)
    assert bool(calls) == by_kernel


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("gpt_neox", {}),
        ("gpt_neox", {"use_parallel_residual": False, "rotary_pct": 1.0, "layer_norm_eps": 0.1}),
        ("llama", {"num_key_value_heads": 1, "head_dim": 12, "attention_bias": True, "rms_norm_eps": 0.1}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0}}),
    ],
)
def test_fused_layers_equal_transformers(kind, shape, monkeypatch, threads):
    threads(1)
    model = tiny_model(kind, max_position_embeddings=200, **shape)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight) * (weight.ndim == 1)
    ids, calls, attend = np.random.default_rng(0).integers(0, 97, (3, 140)), [], fusion.causal_attention
    Backbone(model)
    monkeypatch.setattr(fusion, "causal_attention", lambda *given: calls.append(1) or attend(*given))
    scores = rotelab.score(model, ids)[["loglik", "entropy"]]
    assert len(calls) == 2
    np.testing.assert_allclose(scores, whole_logits_scores(model.double(), ids)[:, [0, 3]], atol=1e-5)


def test_layers_that_transformers_has_changed_are_not_fused(monkeypatch, threads):
    threads(1)
    Backbone(tiny_model("llama"))
    monkeypatch.setattr("transformers.models.llama.modeling_llama.rotate_half", lambda vectors: vectors.flip(-1))
    model, ids = tiny_model("llama"), np.random.default_rng(0).integers(0, 97, (3, 60))
    np.testing.assert_allclose(rotelab.score(model, ids)["loglik"], whole_logits_scores(model, ids)[:, 0], atol=1e-5)


@pytest.mark.parametrize("kind", PLAIN)
def test_threads_give_one_threads_results_and_leave_their_number(kind, threads, monkeypatch):
    shapes = {"gptj": {"rotary_dim": 4}, "gpt_neo": {"attention_types": [[["global", "local"], 1]]}, "gpt2": {}}
    model, rng = tiny_model(kind, **shapes.get(kind, {"num_key_value_heads": 4})), np.random.default_rng(0)
    ids = [rng.integers(0, 97, rng.integers(20, 60)) for _ in range(24)]
    labels = [np.where(rng.random(len(tokens)) < 0.5, -100, tokens) for tokens in ids]
    used, hidden = set(), Backbone.hidden
    monkeypatch.setattr(Backbone, "hidden", lambda *given: used.add(threading.get_ident()) or hidden(*given))
    monkeypatch.setattr(batching, "PACKING_TOKENS", 0)
    results = []
    for count in (1, 3):
        threads(count)
        results.append(rotelab.score(model, ids, labels, batch_size=2))
    assert len(used) > 2
    np.testing.assert_allclose(*results, atol=1e-6)
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3


def test_a_users_hook_or_outcome_runs_only_in_their_thread(threads):
    threads(2)
    model, ids, used = tiny_model(), np.random.default_rng(0).integers(0, 97, (40, 60)), set()

    def chance(log_probs, targets):
        used.add(threading.get_ident())
        return log_probs[:, 0]

    rotelab.score(model, ids, outcomes=[chance])
    model.get_input_embeddings().register_forward_hook(lambda *_: used.add(threading.get_ident()))
    rotelab.score(model, ids)
    assert used == {threading.get_ident()}


def test_threads_shrink_their_batches_when_memory_runs_out(threads, monkeypatch):
    threads(2)
    model, ids, hidden = tiny_model(), np.random.default_rng(0).integers(0, 97, (40, 60)), Backbone.hidden

    def cramped(self, batch):
        if len(batch) > 6:
            raise MemoryError
        return hidden(self, batch)

    expected = rotelab.score(model, ids)
    monkeypatch.setattr(Backbone, "hidden", cramped)
    np.testing.assert_allclose(rotelab.score(model, ids), expected, atol=1e-5)


def test_a_sequence_that_fits_memory_only_alone_is_scored_alone(threads, monkeypatch):
    threads(2)
    model, ids, hidden = tiny_model(), np.random.default_rng(0).integers(0, 97, (10, 60)), Backbone.hidden

    def cramped(*given):
        if threading.current_thread() is not threading.main_thread():
            raise MemoryError
        assert threading.active_count() == before
        return hidden(*given)

    expected, before = rotelab.score(model, ids), threading.active_count()
    monkeypatch.setattr(Backbone, "hidden", cramped)
    np.testing.assert_allclose(rotelab.score(model, ids, batch_size=1), expected, atol=1e-5)


def test_calls_that_overlap_keep_their_precision_and_leave_the_programs_own(threads, request):
    threads(2)
    matmul, sequences = torch.backends.cuda.matmul, Sequences.from_array(np.full((40, 60), 5))
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    first, second = (score_batches(Backbone(tiny_model()), sequences, 4) for _ in range(2))
    next(first), next(second), list(first)
    assert matmul.fp32_precision == "ieee"
    with ThreadPoolExecutor(1) as meanwhile:
        assert meanwhile.submit(torch.get_num_threads).result() == 2
    second.close()
    assert matmul.fp32_precision == "tf32"


@needs_onednn
def test_equal_rows_tie_at_a_lone_position_and_at_the_vocabularys_end():
    torch.manual_seed(0)
    layer = torch.nn.Linear(4096, 4 * CPU_BLOCK + 1).requires_grad_(False)
    layer.weight[:], layer.bias[:] = layer.weight[0].clone(), 0.3
    head = Head(layer, 1, 30.0, "float32", None, False)
    for state in torch.randn(8, 1, 4096):
        assert (torch.cat(list(head.blocks(state)), dim=1) == head.target_logits(state, torch.tensor([7]))).all()


def test_a_callers_default_device_changes_nothing():
    model, ids = tiny_model(), np.random.default_rng(0).integers(0, 97, (2, 30))
    expected = rotelab.score(model, ids)
    with torch.device("meta"):
        np.testing.assert_array_equal(rotelab.score(model, ids), expected)


@pytest.mark.parametrize("damaged", ["*.nbi", "*.nbc"])
def test_a_kernel_is_cached_and_compiled_again_if_its_file_is_damaged(damaged, tmp_path, monkeypatch):
    def double(number):
        return 2 * number

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    first, second, third = (kernel(double) for _ in range(3))
    assert first(2) == second(2) == 4 and second.stats.cache_hits
    next(tmp_path.rglob(damaged)).write_bytes(b"cut")
    assert third(2) == 4 and not third.stats.cache_hits


def test_the_process_that_compiles_a_kernel_gets_the_bits_of_those_that_load_it(tmp_path):
    program = """
import hashlib, numpy as np
from rotelab.scoring.kernels.logits import fold_logits
logits, into = np.random.default_rng(0).normal(0, 3, (500, 300)).astype("f4"), np.zeros((500, 6))
fold_logits(logits, 0, np.zeros(500, int), logits[:, 0].copy(), into, True)
print(hashlib.sha256(into).hexdigest(), sum(fold_logits.stats.cache_hits.values()))
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", program], env=env).split() for _ in range(2))
    assert first[0] == second[0] and (first[1], second[1]) == (b"0", b"1")
