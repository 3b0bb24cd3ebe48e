"""Models as callers really hold them: hooked, patched, wrapped, and in the middle of training."""

import gc
import weakref

import numpy as np
import peft
import pytest
import torch
from plain_scores import masked_examples, plain_scores
from support import greedy, tiny_model

import rotelab
from rotelab.scoring import linear
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.decoding import generated_batches, log_probability_batches
from rotelab.scoring.greedy import extractable_batches
from rotelab.scoring.loading import take_fingerprint

IDS, LABELS = masked_examples()
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}


def assert_plain(model, reference=None):
    expected = plain_scores(reference or model, IDS, LABELS)
    np.testing.assert_allclose(rotelab.score(model, IDS, LABELS), expected, atol=5e-5)


@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj", "model.layers.1.mlp", "lm_head"])
@pytest.mark.parametrize("how", ["hook", "pre-hook", "patch"])
def test_hooks_and_patches_are_kept(name, how):
    model = tiny_model("llama", num_key_value_heads=2)
    before, layer = plain_scores(model, IDS, LABELS), model.get_submodule(name)

    def by_position(values):
        return values.roll(1, -1) * torch.arange(values.shape[1])[:, None].cos()

    if how == "hook":
        layer.register_forward_hook(lambda _, inputs, output: by_position(output))
    elif how == "pre-hook":
        layer.register_forward_pre_hook(lambda _, inputs: by_position(inputs[0]))
    else:
        forward = layer.forward
        layer.forward = lambda inputs: by_position(forward(inputs))
    assert np.abs(plain_scores(model, IDS, LABELS) - before)[:, 0].max() > 0.05
    assert_plain(model)
    assert rotelab.extractable(model, greedy(model, [IDS[0]], 6, use_cache=False, logits_to_keep=0), 6).all()


def test_a_head_with_a_forward_of_its_own_is_not_taken_for_a_linear_map():
    class Head(torch.nn.Linear):
        def forward(self, hidden):
            return super().forward(hidden) * torch.linspace(0, 2, 97)

    model = tiny_model()
    linear_digest = take_fingerprint(model).digest
    model.get_output_embeddings().__class__ = Head
    assert_plain(model)
    assert take_fingerprint(model).digest != linear_digest


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(target_modules="all-linear", lora_dropout=0.5, task_type="CAUSAL_LM"),
        peft.LoraConfig(target_modules=["q_proj", "down_proj"], use_dora=True, modules_to_save=["lm_head"]),
        peft.LoraConfig(target_modules=["embed_tokens", "lm_head"]),
        peft.IA3Config(target_modules=["k_proj", "down_proj"], feedforward_modules=["down_proj"]),
    ],
)
def test_adapters_are_scored_in_evaluation_mode(config):
    model = peft.get_peft_model(tiny_model("llama", num_key_value_heads=2), config)
    for parameter in model.parameters():
        parameter.data += 0.1 * parameter.requires_grad * torch.randn_like(parameter)
    scores = rotelab.score(model.train(), IDS, LABELS)
    assert model.training
    np.testing.assert_allclose(scores, plain_scores(model.eval(), IDS, LABELS), atol=5e-5)
    with model.disable_adapter():
        assert_plain(model, tiny_model("llama", num_key_value_heads=2))


def test_virtual_tokens_and_offloaded_weights_are_refused():
    tuned = peft.get_peft_model(tiny_model(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    for model, message in [(tuned, "PROMPT_TUNING adapter adds tokens"), (tiny_model().to("meta"), "offloaded")]:
        with pytest.raises(rotelab.InputError, match=message):
            rotelab.score(model, IDS)


def test_parallel_and_compiled_wrappers_are_looked_through(tmp_path):
    def never(*_):
        raise AssertionError("scoring must not compile")

    model = tiny_model()
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        assert_plain(torch.compile(torch.nn.parallel.DistributedDataParallel(model), backend=never), model)
    finally:
        torch.distributed.destroy_process_group()
    assert_plain(torch.nn.DataParallel(model), model)
    model.gpt_neox.layers[0] = torch.compile(model.gpt_neox.layers[0], backend=never)
    model.gpt_neox.layers[1].compile(backend=never)
    model.forward = torch.compile(model.forward, backend=never)
    assert_plain(model, tiny_model())


@pytest.mark.parametrize("trainer", ["transformers", "trl"])
def test_scoring_in_the_middle_of_training_changes_no_bit_of_it(trainer, tmp_path):
    import datasets
    import tokenizers
    import transformers
    import trl

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(97)}, "w2"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w0", pad_token="w1")
    arguments = {"max_steps": 3, "per_device_train_batch_size": 2, "learning_rate": 0.01, "bf16": True, "use_cpu": True}
    arguments |= {"gradient_checkpointing": True, "neftune_noise_alpha": 5, "save_strategy": "no", "report_to": []}
    scores = []

    class Scorer(transformers.TrainerCallback):
        def on_step_end(self, *_, model, **__):
            scores.append(rotelab.score(model, IDS, LABELS))

    def new_model():
        model = tiny_model("llama", num_key_value_heads=2, attention_dropout=0.2)
        return peft.get_peft_model(model, peft.LoraConfig(lora_dropout=0.2)) if trainer == "trl" else model

    def train(callbacks):
        given = {
            "train_dataset": datasets.Dataset.from_dict({"input_ids": IDS, "labels": LABELS}),
            "callbacks": callbacks,
        }
        if trainer == "trl":
            run = trl.SFTTrainer(new_model(), trl.SFTConfig(tmp_path, **arguments), processing_class=tokenizer, **given)
        else:
            collator = transformers.DataCollatorForSeq2Seq(tokenizer)
            run = transformers.Trainer(
                new_model(), transformers.TrainingArguments(tmp_path, **arguments), collator, **given
            )
        run.train()
        return run.model.state_dict(), torch.get_rng_state()

    weights, rng = train([Scorer()])
    torch.testing.assert_close((weights, rng), train([]), rtol=0, atol=0)
    (final := new_model().eval()).load_state_dict(weights)
    np.testing.assert_allclose(scores[-1], plain_scores(final, IDS, LABELS), atol=5e-5)
    assert not np.allclose(scores[0], scores[-1], atol=1e-3)


@pytest.fixture(params=["phi3", "llama"])
def longrope(request):
    rope = LONGROPE | {"original_max_position_embeddings": 16, "factor": 4.0}
    original = {"original_max_position_embeddings": 16} if request.param == "phi3" else {}
    return tiny_model(request.param, num_key_value_heads=2, rope_parameters=rope, **original)


def test_longrope_scores_each_sequence_at_its_own_length(longrope):
    ids = np.random.default_rng(0).integers(2, 97, 24).tolist()
    ids, labels = [ids[:n] for n in range(14, 22)] * 2, [ids[:n] for n in range(14, 22)]
    labels += [row[:9] + [-100] * (len(row) - 9) for row in labels]
    batch = {"input_ids": ids, "labels": labels, "attention_mask": [[1] * len(row) for row in ids]}
    np.testing.assert_allclose(rotelab.score(longrope, batch), plain_scores(longrope, ids, labels), atol=5e-5)


@pytest.mark.parametrize("prompt", [6, 11, 15, 16, 17])
def test_longrope_predicts_each_token_as_decoding_does(longrope, prompt):
    ids, log_chance = torch.randint(2, 97, (5, prompt), generator=torch.Generator().manual_seed(0)), 0
    for _ in range(10):
        top = longrope(ids).logits[:, -1].detach().log_softmax(-1).max(-1)
        ids, log_chance = torch.cat([ids, top.indices[:, None]], 1), log_chance + top.values
    tokens = ids.numpy().copy()
    ((_, generated),) = generated_batches(Backbone(longrope), tokens, 10, 1, None)
    ((_, chances),) = log_probability_batches(Backbone(longrope), tokens, 10, 1.0, None, None)
    np.testing.assert_array_equal(generated, tokens[:, prompt:])
    np.testing.assert_allclose(chances, log_chance, atol=1e-4)
    tokens[0, -1] += 1 if tokens[0, -1] < 96 else -1
    spans = np.broadcast_to([[prompt, prompt + 2], [prompt, prompt + 10]], (5, 2, 2))
    ((_, verdicts),) = extractable_batches(Backbone(longrope), tokens, spans, None)
    assert verdicts.tolist() == [[True, False], *[[True, True]] * 4]


def test_dynamic_rope_forgets_a_long_input_that_the_caller_ran():
    def new_model():
        rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 8.0}
        return tiny_model("llama", num_key_value_heads=2, rope_parameters=rope)

    model, ids = new_model(), [np.random.default_rng(0).integers(2, 97, 65).tolist()]
    model(torch.full((1, 200), 5))
    np.testing.assert_allclose(rotelab.score(model, ids), plain_scores(new_model(), ids), atol=5e-5)


def test_a_decoder_is_freed_without_the_garbage_collector():
    backbone = Backbone(tiny_model())
    gc.disable()
    try:
        list(generated_batches(backbone, np.full((2, 6), 5), 3, 1, None))
        references = [weakref.ref(held) for held in (backbone, backbone.model, backbone.head)]
        del backbone
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("call", linear.PRIVATE_CALLS)
@pytest.mark.parametrize("changed", [None, lambda only_one: only_one, lambda first, *_: 2 * first])
def test_scores_survive_a_change_to_pytorchs_private_calls(monkeypatch, call, changed):
    monkeypatch.setattr(torch.ops.mkldnn, call, changed, raising=False)
    assert not linear.uses_onednn(torch.empty(0)) and linear.native_precisions(torch.device("cpu")) == []
    assert_plain(tiny_model())
