"""The weights that were saved are the weights that are scored."""

import logging
import os
import shutil
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
from plain_scores import masked_examples, plain_scores
from safetensors.torch import load_file, save_file
from support import save_run, tiny_model

from rotelab import InputError
from rotelab.data.examples import as_sequences
from rotelab.runs.audit import audit_scores
from rotelab.runs.checkpoint_source import CheckpointSource
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.scores import score_checkpoints
from rotelab.scoring import loading
from rotelab.settings.scoring import ScoringConfig
from rotelab.storage.cache import read_json, write_json

IDS, LABELS = masked_examples()
LORA = {"target_modules": ["q_proj", "v_proj"], "task_type": "CAUSAL_LM"}


def llama(**settings):
    return tiny_model("llama", num_key_value_heads=2, **settings)


def loader_of(folder, cache, base=None):
    source = CheckpointSource(str(folder), cache, base)
    start = source.base_checkpoint()
    return CheckpointLoader([*([start] if start else []), *source.checkpoints(source.steps())], cache, "cpu")


def scores_of(loader):
    return score_checkpoints(loader, loader.checkpoints, as_sequences(IDS, LABELS), "corpus", ScoringConfig()).tables


def edit_json(path, **changes):
    write_json(path, read_json(path) | changes)


def edit_tensors(path, changes):
    tensors = load_file(path) | changes
    save_file({name: value.clone() for name, value in tensors.items() if value is not None}, path, {"format": "pt"})


@pytest.mark.parametrize(
    ("changes", "tensor"), [({"mlp_bias": False}, "proj.bias"), ({"num_hidden_layers": 1}, "layers.1")]
)
def test_trained_tensors_that_the_config_leaves_unused_are_refused(tmp_path, changes, tensor):
    model = llama(mlp_bias=True)
    model.model.layers[0].mlp.up_proj.bias.data.normal_()
    model.save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(InputError, match=f"unused, such as .*{tensor}"):
        loading.load_model(tmp_path)


@pytest.mark.parametrize(
    ("kind", "settings", "prefix"),
    [
        ("gpt_neox", {}, "gpt_neox.layers.0.attention"),
        ("gpt2", {}, "transformer.h.0.attn"),
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "num_layers": 2}, "transformer.h.0.attn.attention"),
    ],
)
def test_the_constant_buffers_of_old_checkpoints_change_nothing(tmp_path, kind, settings, prefix):
    tiny_model(kind, **settings).save_pretrained(tmp_path)
    before = loading.take_fingerprint(loading.load_model(tmp_path))
    constants = {
        "bias": torch.ones(1, 1, 64, 64).tril(),
        "masked_bias": torch.tensor(-1e9),
        "rotary_emb.inv_freq": torch.ones(2),
    }
    edit_tensors(tmp_path / "model.safetensors", {f"{prefix}.{name}": value for name, value in constants.items()})
    assert loading.take_fingerprint(loading.load_model(tmp_path)) == before


def test_the_hash_of_weights_is_that_of_caches_in_format_1():
    model = tiny_model("gpt2")
    for parameter in model.parameters():
        parameter.data = torch.arange(parameter.numel()).view_as(parameter) / -64.0
    assert loading.take_fingerprint(model).values == "c38d16adf46422c2ce88f999a00316c8"


def test_a_fingerprint_from_before_the_stricter_audit_is_taken_again(tmp_path, cache):
    folder = save_run(tmp_path / "run", [1]) / "step1"
    fingerprint = loading.take_fingerprint(loading.load_model(folder))
    scores_of(loader_of(folder.parent, cache))
    edit_tensors(folder / "model.safetensors", {"lm_head.bias": torch.ones(97)})
    loader = loader_of(folder.parent, cache)
    cache.store("weights", loader.checkpoints[0].identity, vars(fingerprint))
    with pytest.raises(InputError, match=r"unused, such as lm_head\.bias"):
        scores_of(loader)


def test_a_changed_router_bias_is_scored_again(tmp_path, cache):
    experts = {
        "n_routed_experts": 4,
        "num_experts_per_tok": 1,
        "n_group": 1,
        "topk_group": 1,
        "moe_intermediate_size": 16,
    }
    model = tiny_model("glm4_moe", num_key_value_heads=2, head_dim=8, first_k_dense_replace=1, **experts)
    results = []
    for bias in (0.0, 5.0):
        model.model.layers[1].mlp.gate.e_score_correction_bias[0] = bias
        model.save_pretrained(tmp_path / "run" / "step1")
        results += scores_of(loader_of(tmp_path / "run", cache))
        np.testing.assert_allclose(results[-1], plain_scores(model, IDS, LABELS), atol=5e-5)
    assert not np.allclose(*results, atol=1e-3)


@pytest.mark.parametrize("layout", ["bin", "half bin", "shards"])
def test_a_second_set_of_weights_must_be_a_copy(tmp_path, cache, layout):
    folder = save_run(tmp_path / "run", [1]) / "step1"

    def add(model):
        if layout == "shards":
            model.save_pretrained(tmp_path / "shards", max_shard_size="40KB")
            shutil.copytree(tmp_path / "shards", folder, dirs_exist_ok=True)
        else:
            torch.save((model.half() if "half" in layout else model).state_dict(), folder / "pytorch_model.bin")

    (alone,) = scores_of(loader_of(folder.parent, cache))
    add(tiny_model("gpt2", seed=1))
    assert scores_of(loader_of(folder.parent, cache))[0].equals(alone)
    add(tiny_model("gpt2", seed=2))
    with pytest.raises(InputError, match=r"step1: it holds two different sets of weights, in model\.safetensors and"):
        scores_of(loader_of(folder.parent, cache))


def test_loading_leaves_logging_and_the_environment_alone(tmp_path, cache, capfd):
    def state():
        level = logging.getLogger("transformers").level
        return level, transformers.logging.is_progress_bar_enabled(), dict(os.environ), torch.get_num_threads()

    loader, before = loader_of(save_run(tmp_path / "run", [3]), cache), state()
    capfd.readouterr()
    model = loader.load(loader.checkpoints[0])
    assert state() == before and capfd.readouterr() == ("", "")
    torch.testing.assert_close(model.state_dict(), tiny_model("gpt2", seed=3).state_dict())


def train_adapter(folder, tied=False, vocabulary=None, **settings):
    """Saves the base and four steps, the first at a learning rate of zero. Returns the scores of each."""
    llama(tie_word_embeddings=tied).save_pretrained(folder / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
    expected = [plain_scores(model, IDS, LABELS)]
    if vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    model, ids = peft.get_peft_model(model, peft.LoraConfig(**LORA | settings)), torch.tensor(IDS[:1])
    optimizer = torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], 0)
    for step, rate in enumerate([0, 0.1, 0.1, 0.1], 1):
        optimizer.param_groups[0]["lr"] = rate
        model(ids, labels=ids).loss.backward()
        optimizer.step(), optimizer.zero_grad()
        model.save_pretrained(folder / "run" / f"checkpoint-{step}")
        expected.append(plain_scores(model.eval(), IDS, LABELS))
    return expected


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_dora": True, "use_rslora": True},
        {"modules_to_save": ["lm_head", "norm"], "tied": True},
        {"target_modules": ["embed_tokens", "lm_head", "up_proj"]},
        {"modules_to_save": ["embed_tokens", "lm_head"], "vocabulary": 104},
        {"vocabulary": 104, "tied": True},
        {"init_lora_weights": "olora"},
        {"trainable_token_indices": [5, 6], "tied": True},
    ],
)
def test_adapters_load_on_one_base_and_pass_the_audit(tmp_path, cache, monkeypatch, settings):
    expected, loads, load_model = train_adapter(tmp_path, **settings), [], loading.load_model
    monkeypatch.setattr("rotelab.runs.loader.load_model", lambda *given: loads.append(given) or load_model(*given))
    loader, rng = loader_of(tmp_path / "run", cache), torch.get_rng_state()
    np.testing.assert_allclose(scores_of(loader), expected, atol=1e-4)
    assert loader.steps == [0, 1, 2, 3, 4] and len(loads) == 1 and torch.equal(rng, torch.get_rng_state())
    assert loader.checkpoints[2].config() == read_json(tmp_path / "base" / "config.json")
    assert audit_scores(loader.audited(), {0: -1, 1: -1, 2: -9, 3: -1, 4: -1}) == []
    np.testing.assert_allclose(plain_scores(loader.load(loader.checkpoints[0]), IDS, LABELS), expected[0], atol=1e-6)


def test_an_adapters_base_is_named_found_or_asked_for(tmp_path, cache, monkeypatch):
    expected, run = train_adapter(tmp_path), tmp_path / "run"
    moved = (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"base .* cannot be found: .*model\.base="):
        loader_of(run, cache)
    np.testing.assert_allclose(scores_of(loader_of(run, cache, str(moved))), expected, atol=1e-4)
    llama(seed=1).save_pretrained(moved)
    assert not np.allclose(scores_of(loader_of(run, cache, str(moved)))[-1], expected[-1], atol=0.01)
    assert loader_of(save_run(tmp_path / "whole", [5]), cache, str(moved)).steps == [0, 5]
    assert loader_of(tmp_path / "whole", cache).steps == [5]
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match="pip install peft"):
        loader_of(run, cache, str(moved))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda last: edit_json(last / "adapter_config.json", target_modules=["q_proj"]), "unused, such as .*v_proj"),
        (lambda last: edit_json(last / "adapter_config.json", use_dora=True), "weights are missing"),
        (lambda last: shutil.copy(last.with_name("checkpoint-2") / "adapter_model.safetensors", last), "same weights"),
        (lambda last: llama().save_pretrained(last), "a whole model and an adapter"),
    ],
)
def test_faulty_adapters_are_refused(tmp_path, cache, damage, message):
    train_adapter(tmp_path)
    damage(tmp_path / "run" / "checkpoint-4")
    with pytest.raises(InputError, match=message):
        scores_of(loader_of(tmp_path / "run", cache))
