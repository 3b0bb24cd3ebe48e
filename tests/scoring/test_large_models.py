"""Models that keep their stored precision, and their places on devices."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import greedy, read_files, tiny_model, whole_logits_scores

import rotelab
from rotelab import InputError
from rotelab.runs.saved import saved_model
from rotelab.scoring import devices, widening
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.linear import FastLinear
from rotelab.scoring.loading import load_model, take_fingerprint
from rotelab.scoring.precision import precision_context
from rotelab.scoring.predictions import Predictions
from rotelab.settings.scoring import ScoringConfig
from rotelab.storage import device_locks, limits

IDS = np.random.default_rng(0).integers(2, 97, (5, 30))
GB = 10**9


@pytest.fixture
def large(monkeypatch):
    """Every model counts as large, and every matrix is converted in several blocks."""
    monkeypatch.setattr(widening, "LARGE_PARAMETERS", 0)
    monkeypatch.setattr(widening, "CPU_BLOCK", 700)


@pytest.fixture
def gpus(monkeypatch):
    """Four cards of 40 GB, as far as choosing among them goes."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=40 * GB))
    monkeypatch.setattr(device_locks, "_this", device_locks._Process())


def assert_scores(model, wide):
    np.testing.assert_allclose(rotelab.score(model, IDS), whole_logits_scores(wide, IDS), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "dtype", "shape"),
    [
        ("gpt_neox", torch.float16, {}),
        ("gpt2", torch.float16, {}),
        ("olmo2", torch.bfloat16, {}),
        ("gemma2", torch.bfloat16, {"num_key_value_heads": 2, "head_dim": 8}),
        ("mixtral", torch.bfloat16, {"num_key_value_heads": 2, "num_local_experts": 3}),
    ],
)
def test_stored_precision_changes_no_fingerprint_and_no_score(tmp_path, large, kind, dtype, shape):
    tiny_model(kind, **shape).to(dtype).save_pretrained(tmp_path)
    lean, wide = load_model(tmp_path, lean=True), load_model(tmp_path)
    assert {weight.dtype for weight in lean.parameters() if weight.ndim > 1} == {dtype}
    assert take_fingerprint(lean) == take_fingerprint(wide)
    assert_scores(lean, wide)

    backbone, places = Backbone(lean), {weight.data_ptr() for weight in lean.parameters()}
    layers = [layer for layer in [*backbone.model.modules(), *backbone.head.layers] if isinstance(layer, FastLinear)]
    assert layers and {layer.held.data_ptr() for layer in layers} <= places
    with precision_context("float32", backbone.device):
        np.testing.assert_array_equal(greedy(backbone.decoder(), IDS[:, :5], 4), greedy(wide, IDS[:, :5], 4))


def test_tensors_that_were_saved_wider_are_not_rounded(tmp_path, large):
    model = tiny_model().half()
    for layer in (model.gpt_neox.final_layer_norm, model.gpt_neox.layers[0].attention.dense):
        layer.float().weight.data.normal_()
    model.save_pretrained(tmp_path)
    lean = load_model(tmp_path, lean=True)
    assert lean.get_input_embeddings().weight.dtype == torch.float16
    assert take_fingerprint(lean) == take_fingerprint(load_model(tmp_path))


def test_half_precision_products_are_the_same_without_copies(monkeypatch):
    model, ids = tiny_model().half(), torch.as_tensor(IDS)

    def logits():
        backbone = Backbone(model, "bfloat16")
        with precision_context("bfloat16", backbone.device):
            return backbone.logits(backbone.hidden(ids))

    copied = logits()
    monkeypatch.setattr(widening, "LARGE_PARAMETERS", 0)
    torch.testing.assert_close(logits(), copied, atol=1e-3, rtol=0)


def test_an_adapter_on_a_half_precision_base_keeps_its_float32(tmp_path, cache, large):
    import peft

    tiny_model().half().save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(target_modules=["dense"], use_dora=True, modules_to_save=["dense_4h_to_h"])
    adapted = peft.get_peft_model(load_model(tmp_path / "base"), config).eval()
    for weight in adapted.parameters():
        weight.data += weight.requires_grad * 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(tmp_path / "run" / "step1")
    run, models = saved_model(tmp_path / "run", cache, base=str(tmp_path / "base")), []
    run.loader.visit(run.checkpoints[1:], lambda *_: True, lambda _, __, model: models.append(model))
    assert models[0].get_input_embeddings().weight.dtype == torch.float16
    assert_scores(models[0], adapted)


def test_a_model_that_is_spread_keeps_its_head_and_its_scores(large):
    wide = tiny_model(num_hidden_layers=4).half().float()
    model = devices.spread(copy.deepcopy(wide).half(), [torch.device("cpu")] * 2, [1, 1])
    assert [hasattr(layer, "_hf_hook") for layer in model.gpt_neox.layers] == [False, False, True, True]
    assert Backbone(model).head is not None
    assert_scores(model, wide)


def test_a_model_takes_as_many_gpus_as_it_needs(gpus):
    def groups(devices_given, weights):
        accelerator = ScoringConfig(devices=devices_given).accelerator("cuda")
        return [[device.index for device in group] for group in devices.device_groups(accelerator, weights, "it")]

    assert groups(None, 24 * GB) == [[0]] and groups(None, 64 * GB) == [[0, 1]]
    assert groups("all", 64 * GB) == [[0, 1], [2, 3]] and groups(3, GB) == [[0], [1], [2]]
    assert groups([3, 1], GB) == [[3], [1]]
    for given, weights, message in [([2], 64 * GB, "room for 36.0 GB on cuda:2"), (5, GB, "only 4"), (0, GB, "from 1")]:
        with pytest.raises(InputError, match=message):
            groups(given, weights)


def test_a_launchers_jobs_take_a_gpu_each_before_any_shares_one(gpus, cache):
    others = [device_locks.least_used(4, cache) for _ in range(6)]
    assert [number for number, _ in others] == [0, 1, 2, 3, 0, 1]
    others[3][1].release()
    device_locks.share_devices(cache)
    assert devices.devices_for("cuda") == devices.devices_for("cuda") == [torch.device("cuda", 3)]
    with pytest.raises(InputError, match="on cuda:3"):
        devices.device_groups("cuda", 64 * GB, "it")


def test_a_model_that_cannot_fit_is_refused_before_it_is_downloaded(hub, cache, tmp_path, monkeypatch):
    tiny_model().save_pretrained(tmp_path / "model")
    hub.repos["model", "some/model"] = {"step1": read_files(tmp_path / "model")}
    run = saved_model("some/model", cache)
    monkeypatch.setattr(limits, "memory_limit", lambda: 50_000)
    with pytest.raises(InputError, match=r"loading step1 needs .* of memory"):
        run.loader.visit(run.checkpoints, lambda *_: True, print)
    assert not hub.served


def test_a_tile_is_reduced_without_reading_a_value_on_the_host():
    with torch.device("meta"):  # Its tensors have no values to read.
        predictions = Predictions.from_logits(torch.empty(7, 50), torch.empty(7, dtype=torch.long), variance=True)
    assert predictions.correct.shape == predictions.loglik.shape == predictions.z_scores().shape == (7,)
