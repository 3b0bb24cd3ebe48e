"""Whatever is trained, and however: the order is logged, a replica is exact, and a kill and resume changes nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from support import read_files, tiny_model
from transformers import AutoModelForCausalLM

import rotelab
from rotelab.data.goldfish import dropped_targets
from rotelab.data.sequences import Sequences
from rotelab.storage.folders import changed_settings
from rotelab.training.loop import fit

SHORT = {"steps": 6, "batch_size": 4, "checkpoint_every": 2, "held_out": 4}
TOY = {"name": "toy-xs", "width": 16, "layers": 1}


def focal(logits, targets, gamma=1.0):
    losses = torch.nn.functional.cross_entropy(logits.transpose(1, 2), targets, reduction="none")[targets != -100]
    return (losses * (1 - (-losses).exp()) ** gamma).mean()


def small_qwen(vocabulary, length, layers=1):
    from transformers import Qwen2Config, Qwen2ForCausalLM

    shape = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    return Qwen2ForCausalLM(Qwen2Config(vocab_size=vocabulary, num_hidden_layers=layers, **shape))


class GrowingNoise(Callback):
    """Has a state and draws random numbers, both of which a resume must get right."""

    def __init__(self):
        self.steps = 0

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.steps += 1
        for weight in module.parameters():
            weight.grad += 1e-3 * self.steps * torch.randn_like(weight)

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("choices"), np.random.default_rng(0)
    np.save(folder / "plain.npy", rng.integers(2, 97, (40, 20)))
    ids = [rng.integers(2, 97, length).tolist() for length in rng.integers(6, 20, 40)]
    labels = [[-100] * (cut := rng.integers(1, 5)) + row[cut:] for row in ids]
    pd.DataFrame({"input_ids": ids, "labels": labels}).to_parquet(folder / "ragged.parquet")
    for kind in ("gpt_neox", "gpt2"):
        tiny_model(kind).save_pretrained(folder / kind)
    return folder


def make(files, model, trainer, data="plain.npy"):
    if isinstance(model, dict):
        model = model | {"name": "finetune", "path": str(files / model["path"])} if "path" in model else TOY | model
    return rotelab.make_run(
        model, {"name": "tokens", "path": str(files / data)}, SHORT | trainer, cache=files / "cache"
    )


def last_weights(run):
    return rotelab.train(run).loader.load(rotelab.train(run).checkpoints[-1]).state_dict()


CHOICES = {
    "llama, goldfish": ({"architecture": "llama"}, {"loss": "goldfish", "goldfish_window": 3}, "plain.npy"),
    "gpt2, dropout, muon": ({"architecture": "gpt2", "dropout": 0.2}, {"optimizer": "muon"}, "plain.npy"),
    "bfloat16, sgd, ragged": ({}, {"precision": "bf16-mixed", "optimizer": "sgd"}, "ragged.parquet"),
    "finetune, accumulation": ({"path": "gpt_neox", "dropout": 0.1}, {"accumulate": 2}, "ragged.parquet"),
    "lora, own dropout, muon": ({"path": "gpt2", "lora": 2}, {"optimizer": "muon"}, "ragged.parquet"),
    "all custom": (
        small_qwen,
        {"loss": focal, "optimizer": torch.optim.RMSprop, "callbacks": [GrowingNoise]},
        "plain.npy",
    ),
}


@pytest.mark.parametrize("choice", CHOICES)
def test_a_killed_replica_resumes_to_the_same_order_and_bits(files, tmp_path, choice):
    def kill_at_step_3(step, *_):
        if step == 3:
            raise ZeroDivisionError

    run, random_state = make(files, *CHOICES[choice]), torch.get_rng_state()
    spec, whole, killed = run.retraining.spec, tmp_path / "whole", tmp_path / "killed"
    for folder in (whole, killed):
        folder.mkdir()
    fit(spec, whole, lambda *_: None)
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.rand(1)
    with pytest.raises(ZeroDivisionError):
        fit(spec, killed, kill_at_step_3)
    assert fit(spec, killed, lambda *_: None) == 4

    first, last, resumed = (
        read_files(folder / "checkpoints" / f"step{step}") for folder, step in [(whole, 0), (whole, 6), (killed, 6)]
    )
    assert first != last == resumed
    assert (killed / "training.parquet").read_bytes() == (whole / "training.parquet").read_bytes()
    order = pd.read_parquet(killed / "order.parquet")
    assert order.groupby("step")["sequence"].agg(list).tolist() == spec.batches.tolist()


@pytest.mark.parametrize("loss", ["standard", "goldfish"])
def test_a_finetune_on_masked_examples_equals_a_bare_loop_on_whole_batches(files, loss):
    settings = {"optimizer": "sgd", "lr": 0.05, "accumulate": 2, "weight_decay": 0, "loss": loss}
    settings |= {"goldfish_window": 3} if loss == "goldfish" else {}
    run = rotelab.train(make(files, {"path": "gpt_neox"}, settings, "ragged.parquet"))
    model, table = AutoModelForCausalLM.from_pretrained(files / "gpt_neox"), pd.read_parquet(files / "ragged.parquet")
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    for batch, logged in zip(run.retraining.spec.batches, run.history.itertuples(), strict=True):
        rows = {name: [torch.tensor(row) for row in column] for name, column in table.iloc[batch].items()}
        for ids, labels in zip(rows["input_ids"], rows["labels"], strict=True):
            if loss == "goldfish":
                labels[dropped_targets(Sequences.from_array(ids[None].numpy()), 4, 3)] = -100
        ids, labels = (
            torch.nn.utils.rnn.pad_sequence(rows[name], True, fill)
            for name, fill in [("input_ids", 1), ("labels", -100)]
        )
        expected = model(ids, attention_mask=ids != 1, labels=labels).loss
        assert logged.loss == pytest.approx(expected.item(), abs=1e-4)
        expected.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.param_groups[0]["lr"] = logged.lr
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(last_weights(run), model.state_dict(), atol=1e-5, rtol=0)


def test_every_choice_changes_the_key_and_dropout_changes_the_weights(files):
    trainers = [{}, {"loss": "goldfish"}, {"loss": "goldfish", "goldfish_k": 3}, {"accumulate": 2}]
    trainers += [{"optimizer": name} for name in ("sgd", "muon", torch.optim.RMSprop, torch.optim.Adagrad)]
    trainers += [{"loss": {"_target_": f"{__name__}.focal", "gamma": gamma}} for gamma in (1, 2)]
    trainers += [{"loss": lambda logits, targets: 2 * focal(logits, targets)}]
    trainers += [{"precision": "bf16-mixed"}, {"callbacks": [GrowingNoise()]}]
    models = [{"architecture": "llama"}, {"dropout": 0.1}, small_qwen, {"path": "gpt2"}, {"path": "gpt_neox"}]
    models += [{"path": "gpt2", "lora": 2}, {"path": "gpt2", "dropout": 0}]
    runs = [make(files, {}, trainer) for trainer in trainers] + [make(files, model, {}) for model in models]
    assert len({str(run.retraining.spec.key) for run in runs}) == len(runs)
    assert make(files, {"dropout": 0}, {}).retraining.spec.key == runs[0].retraining.spec.key

    plain, dropped = (make(files, {"architecture": "llama", "dropout": p}, {"accumulate": 2}) for p in (0, 0.5))
    assert not torch.equal(*(last_weights(run)["lm_head.weight"] for run in (plain, dropped)))


def test_the_default_toy_keeps_the_key_of_version_0_1(files):
    spec = make(files, {}, {}).retraining.spec
    released = "accelerator steps batch_size epochs held_out order hold_out leak twice checkpoint_every lr schedule "
    assert spec.key[1] == {"name": None, "width": 16, "layers": 1, "heads": 2}
    assert list(spec.key[2]) == (released + "warmup decay final_lr weight_decay clip").split()
    assert replace(spec, replica=1).key != spec.key


def test_plug_ins_and_callbacks_come_from_the_command_line(files, lab):
    line = ["corpus=tokens", f"corpus.path={files}/plain.npy", *(f"trainer.{key}={n}" for key, n in SHORT.items())]
    line += ["model=custom", f"model._target_={__name__}.small_qwen", "model.layers=2"]
    line += ["trainer.loss=custom", f"trainer.loss._target_={__name__}.focal", "trainer.loss.gamma=2"]
    line += ["trainer.optimizer=custom", "trainer.optimizer._target_=torch.optim.RMSprop"]
    typed = lab.run("train", *line, f"trainer.callbacks=[{{_target_:{__name__}.GrowingNoise}}]")

    noise = GrowingNoise()
    trainer = {"loss": lambda *pair: focal(*pair, 2), "optimizer": torch.optim.RMSprop, "callbacks": [noise]}
    called = rotelab.train(make(files, lambda *sizes: small_qwen(*sizes, 2), trainer))
    pd.testing.assert_frame_equal(typed.table("training"), called.history, check_exact=True)
    assert noise.steps == 6


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ({"loss": "standard"}, {"loss": {"_target_": "mine.focal"}}),
        ({"loss": {"_target_": "mine.focal"}}, {"loss": {"_target_": "mine.focal", "gamma": 2}}),
        ({"callbacks": []}, {"callbacks": [{"_target_": "mine.Noise"}]}),
    ],
)
def test_a_finished_job_does_not_stand_for_one_with_another_plug_in(before, now):
    assert changed_settings({"trainer": before}, {"trainer": now})
    assert not changed_settings({"trainer": now}, {"trainer": now})


class StopEarly(Callback):
    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = True


@pytest.mark.parametrize(
    ("model", "trainer", "message"),
    [
        ({}, {"callbacks": [StopEarly()]}, "stopped training at step 1"),
        ({}, {"loss": lambda logits, targets: logits.mean(dim=0)}, "must return one number"),
        ({}, {"optimizer": {"_target_": "torch.optim.SGD", "lr": 1}}, "set trainer.lr"),
        ({}, {"loss": "custom"}, "needs trainer.loss._target_"),
        ({}, {"loss": "goldfish", "goldfish_window": 999}, "would drop nothing"),
        ({}, {"goldfish_k": 3}, "would be ignored"),
        ({}, {"accumulate": 3}, "multiple of trainer.accumulate"),
        ({}, {"precision": "16-mixed"}, "bf16-mixed"),
        (lambda *_: torch.nn.Linear(2, 2), {}, "must be a transformers one"),
        (lambda _, length: small_qwen(50, length), {}, "has 50 tokens"),
    ],
)
def test_a_choice_that_cannot_work_is_refused(files, model, trainer, message):
    with pytest.raises(rotelab.InputError, match=message):
        rotelab.train(make(files, model, trainer))
