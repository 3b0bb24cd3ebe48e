"""The Python interface gives what the commands give, and takes users' own functions."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from support import GOLDEN, SMALL_SAMPLE, greedy, save_run, tiny_model, whole_logits_scores
from transformers import AutoModelForCausalLM

import rotelab
from rotelab import InputError
from rotelab.settings.presets import group_settings
from rotelab.storage.folders import read_config

SAMPLE = {"rows": 30, "held_out": 60}
TRAINER = {"steps": 40, "checkpoint_every": 10, "batch_size": 8, "held_out": 100}
# Trains and profiles a toy, and fails if that changes the process or imports Hydra or W&B.
CLEAN = """
import logging, os, signal, sys, threading
import datasets, lightning, torch, transformers
import rotelab

def state():
    levels = [logging.getLogger(name).level for name in ("", "transformers", "datasets", "lightning.pytorch")]
    bars = transformers.logging.is_progress_bar_enabled(), datasets.is_progress_bar_enabled()
    return dict(os.environ), levels, bars, torch.get_num_threads(), signal.getsignal(signal.SIGTERM)

transformers.GPTNeoXForCausalLM, transformers.AutoModelForCausalLM
before, random = state(), torch.get_rng_state()
corpus = {"name": "stdlib", "max_documents": 2, "vocabulary": 260, "length": 8}
run = rotelab.make_run("toy-xs", corpus, {"steps": 4, "checkpoint_every": 2, "held_out": 9}, cache=sys.argv[1])
rotelab.profile(run, sampler={"held_out": 20}, outcomes=["loglik"]).save(sys.argv[1] + "/out")
assert state() == before and torch.equal(random, torch.get_rng_state())
assert not {"hydra", "omegaconf", "wandb"} & set(sys.modules)
"""


def top_probability(log_probs, targets, power=1):
    return log_probs.exp().amax(dim=1) ** power


def every_other(run, seed, stride=2):
    return [*np.unique(run.seen_by(None))[::stride], *run.order.unseen[:40]]


def tiny(toy, model="toy-xs", planted=None, **trainer):
    corpus = {"name": "files", "path": str(toy.folder / "texts"), "vocabulary": 300, "length": 24, **(planted or {})}
    return rotelab.make_run(model, corpus, TRAINER | trainer, cache=toy.cache)


def test_a_profile_equals_the_commands_and_saves_its_folder(toy, tmp_path):
    typed = toy.run("profile", *toy.settings, *SMALL_SAMPLE)
    result = rotelab.profile(tiny(toy), sampler=SAMPLE, estimator={"outcome": "loglik"})
    assert result.findings == typed.summary["findings"] and result.metrics["work/rows_scored"] == 0
    saved = result.save(tmp_path / "saved")
    assert {p.relative_to(saved) for p in saved.rglob("*")} == {p.relative_to(typed.out) for p in typed.out.rglob("*")}
    for name, table in rotelab.load(saved).tables.items():
        pd.testing.assert_frame_equal(table, typed.table(name))
    ours, theirs = read_config(saved), read_config(typed.out)
    assert all(ours[key] == theirs[key] for key in ("model", "corpus", "trainer", "sampler", "estimator", "seeds"))

    wider = rotelab.profile(tiny(toy, {"name": "toy-xs", "width": 64}), sampler=SAMPLE, estimator={"outcome": "loglik"})
    compared = rotelab.compare({"narrow": result, "wide": wider}).differences.set_index("quantity")["difference"]
    gap = wider.metrics["instantaneous/effect"] - result.metrics["instantaneous/effect"]
    assert compared["instantaneous"] == pytest.approx(gap)


@pytest.mark.parametrize("command", ["profile", "validate", "extract"])
def test_the_defaults_are_the_commands(lab, command):
    shown = yaml.safe_load(lab.run(command, "--cfg", "job", "--resolve").stdout)
    for group in {"model", "corpus", "trainer", "sampler", "estimator", "scoring", "decoding"} & set(shown):
        assert vars(group_settings(command, group)) == shown[group]


def test_training_is_a_call_of_its_own(toy):
    run = tiny(toy)
    assert not run.checkpoints and run.steps == [0, 10, 20, 30, 40] and len(run.seen_by(10)) == 80
    trained = rotelab.train(run)
    assert not run.checkpoints and trained.loader.steps == run.steps and rotelab.train(trained) is trained


def test_a_call_leaves_the_process_as_it_was(tmp_path):
    subprocess.run([sys.executable, "-c", CLEAN, tmp_path], check=True)


def test_an_outcome_and_a_sampler_plug_in_from_python_and_from_the_command_line(toy):
    run = rotelab.train(tiny(toy))
    result = rotelab.profile(run, sampler=every_other, outcomes=["loglik", top_probability])
    last = result.panel.query("step == 40")
    assert last["sequence"].tolist() == sorted(every_other(run, 0)) and set(result.cells["outcome"]) == {
        "loglik",
        "top_probability",
    }
    model, tokens = (
        AutoModelForCausalLM.from_pretrained(run.checkpoints[-1].origin),
        run.sequences.take(last["sequence"].to_numpy()).array,
    )
    np.testing.assert_allclose(last["loglik"], whole_logits_scores(model, tokens)[:, 0], atol=1e-4)

    sys.modules.setdefault("my_plugins", sys.modules[__name__])
    plugged = ["sampler=custom", "sampler._target_=my_plugins.every_other", "sampler.stride=4", "outcome=custom"]
    plugged += ["outcome._target_=my_plugins.top_probability", "outcome.power=0", "outcome.name=one"]
    panel = toy.run("score", *toy.settings, *plugged).table("panel")
    assert panel["sequence"].nunique() == 80 + 40 and (panel["one"] == 1).all()


def test_contexts_share_their_start_or_their_suffix_and_a_named_control_is_tried(toy):
    run = rotelab.train(tiny(toy, planted={"planted": 2, "copies": [1, 2, 250]}, lr=0.01, steps=80))
    model, control = AutoModelForCausalLM.from_pretrained(run.checkpoints[-1].origin), run.checkpoints[0].origin
    index, sampler = run.index_of_seen(None), {"name": "uniform", "rows": 60, "lengths": [14]}
    for fixed, shift in (("start", 0), ("suffix", 8)):
        table = rotelab.extract(
            run, sampler=sampler, suffix=2, contexts=[4, 12], fixed=fixed, control=control
        ).extraction
        short = table.query("context == 4 and not control")
        tokens = index.windows(short["sequence"].to_numpy() + shift, 6)
        assert short["extractable"].tolist() == (greedy(model, tokens[:, :4], 2) == tokens).all(axis=1).tolist()
        assert table.groupby("control")["extractable"].any().tolist() == [True, False]
    opening = rotelab.extract(run, sampler=sampler | {"from_start": True}, suffix=2, control="none").extraction
    assert opening.query("context == 12")["offset"].tolist() == [0] * 60


@pytest.mark.parametrize(
    ("line", "key"),
    [
        (["study", "experiment=canary", "variants=[beam]"], "unknown key 'variants'"),
        (["study", "experiment=canary", "pairs=3"], "pairs would be ignored"),
        (["profile", "model=pythia", "trainer.lr=0.1"], "trainer.lr would be ignored"),
        (["profile", "model=pythia", "corpus.planted=2"], "corpus.planted would be ignored"),
        (["extract", "decoding.beams=3"], "need variants"),
        (["validate", "estimator=diff"], "estimator=diff would be ignored"),
        (["index", "corpus.length=9"], "corpus.length would be ignored"),
        (["train", "corpus=tokens", "corpus.path=x.npy", "corpus.batch_size=4"], "corpus.batch_size would be ignored"),
        (["train", "corpus.tokenizer=x", "corpus.vocabulary=300"], "corpus.vocabulary would be ignored"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(lab, line, key):
    assert key in lab.refusal(*line)


def test_bad_arguments_are_refused_by_name(toy):
    for call, message in [
        (lambda: rotelab.profile("folder"), "open_run or rotelab.make_run"),
        (lambda: rotelab.make_run("toy-z"), "model=toy-z does not exist"),
        (lambda: rotelab.profile(tiny(toy), sampler={"row": 3}), "unknown key sampler.row"),
        (lambda: rotelab.profile(tiny(toy), sampler=lambda run, seed: [-1]), "must be from 0"),
        (lambda: rotelab.extract(tiny(toy), sufix=3), "no setting sufix"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_checkpoint_rewritten_under_an_open_run_is_refused_and_poisons_no_score(tmp_path):
    folder, rows = save_run(tmp_path / "run", [0, 10, 20]), np.random.default_rng(0).integers(2, 97, (120, 8))
    saved = (folder / "step20" / "model.safetensors").read_bytes()
    run = rotelab.open_run(folder, rows, batch_size=4, steps=np.array([0, 10, 20]), cache=tmp_path / "cache")
    rotelab.profile(run, sampler={"rows": 5}, outcomes="loglik")
    tiny_model("gpt2", seed=99).save_pretrained(folder / "step20")
    for rows_a_cohort in (5, 20):
        with pytest.raises(InputError, match="step20 has changed since the run was opened"):
            rotelab.profile(run, sampler={"rows": rows_a_cohort}, outcomes="loglik")

    (folder / "step20" / "model.safetensors").write_bytes(saved)
    result = rotelab.profile(rotelab.open_run(folder, rows, batch_size=4, cache=tmp_path / "cache"), outcomes="loglik")
    last = pickle.loads(pickle.dumps(result)).panel.query("step == 20")
    expected = whole_logits_scores(tiny_model("gpt2", seed=20), rows[last["sequence"]])[:, 0]
    np.testing.assert_allclose(last["loglik"], expected, atol=1e-4)


def test_an_outcome_named_loss_is_lower_when_memorised_and_follows_the_environment(toy, monkeypatch):
    def loss(log_probs, targets):
        return -log_probs.gather(1, targets[:, None])[:, 0] * float(os.environ["LOSS_SCALE"])

    effects = []
    for scale in ("1", "2"):
        monkeypatch.setenv("LOSS_SCALE", scale)
        effects.append(rotelab.profile(tiny(toy), sampler=SAMPLE, outcomes=loss).metrics["instantaneous/effect"])
    usual = rotelab.profile(tiny(toy), sampler=SAMPLE, outcomes="loglik").metrics["instantaneous/effect"]
    assert effects == pytest.approx([usual, 2 * usual], abs=1e-5)


def test_files_that_are_not_of_the_run_are_refused(tmp_path):
    folder, rows = save_run(tmp_path / "run", [0, 10, 20]), np.random.default_rng(0).integers(2, 97, (120, 8))
    np.save(path := tmp_path / "rows.npy", rows)
    order = {step + 1: batch for step, batch in enumerate(np.arange(80)[::-1].reshape(20, 4))}
    run = rotelab.open_run(folder, path, order, cache=tmp_path / "cache")
    assert set(run.seen_by(1)) == {76, 77, 78, 79}
    os.utime(path, ns=(0, 0))
    with pytest.raises(InputError, match=r"rows\.npy has changed since the run was opened"):
        rotelab.profile(run)

    (folder / "step15").symlink_to(tmp_path / "gone")
    with pytest.raises(InputError, match="missing from step15"):
        rotelab.open_run(folder, rows, order, cache=tmp_path / "cache")
    tiny_model("gpt2", num_attention_heads=1).save_pretrained(folder / "step5")
    with pytest.raises(InputError, match="step5 has n_head=1"):
        rotelab.open_run(folder, rows, order, skip=15, cache=tmp_path / "cache")


def test_panels_of_loss_are_compared_by_loss(lab):
    panel = pd.read_csv(GOLDEN / "equal.csv").rename(columns={"loglik": "loss"})
    for scale in (1, 2):
        panel.assign(loss=-scale * panel["loss"]).to_csv(lab.folder / f"{scale}.csv")
    folders = [lab.run("estimate", f"panel={lab.folder}/{scale}.csv", "estimator.draws=0").out for scale in (1, 2)]
    estimate = rotelab.estimate(panel.set_index(["sequence", "step"]), "loss", draws=0).aggregates
    effect = estimate.query("aggregation == 'instantaneous' and level.isna()")["effect"].item()
    for runs in (folders, {"before": rotelab.load(folders[0]), "after": folders[1]}):
        differences = rotelab.compare(runs).differences.set_index("quantity")["difference"]
        assert differences["instantaneous"] == pytest.approx(effect)
