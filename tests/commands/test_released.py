"""Anybody's checkpoints in a folder, with their rows in a .npy."""

import shutil
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import save_run, tiny_model, wait_for, whole_logits_scores

STEPS = [0, 5, 10, 20, 30]
ROWS = np.random.default_rng(0).integers(2, 97, (150, 16))


@pytest.fixture
def folder(lab):
    np.save(lab.folder / "rows.npy", ROWS)
    folder = save_run(lab.folder / "run", STEPS)
    lab.settings = ["model=hf", f"model.path={folder}", "corpus=tokens", f"corpus.path={lab.folder / 'rows.npy'}"]
    lab.settings.append("corpus.batch_size=4")
    return folder


def edit(folder, step, change):
    path = folder / f"step{step}" / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path, {"format": "pt"})


def test_cohorts_and_scores_are_right_by_default(lab, folder):
    model = tiny_model("gpt2", seed=10)
    (folder / "step10" / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "step10" / "pytorch_model.bin")
    (folder / "step20").rename(folder / "checkpoint-20")
    panel = lab.run("profile", *lab.settings).table("panel").query("step == 10")
    assert panel["sequence"].tolist() == list(range(150))
    assert panel["cohort"].fillna(-1).tolist() == [5] * 20 + [10] * 20 + [20] * 40 + [30] * 40 + [-1] * 30
    np.testing.assert_allclose(
        panel[["loglik", "accuracy", "rank", "entropy"]], whole_logits_scores(model, ROWS), atol=1e-4
    )


def test_an_order_table_and_a_held_out_file_override_the_files_order(lab, folder):
    order = pd.DataFrame({"step": np.repeat(np.arange(1, 31), 4), "sequence": np.r_[149:39:-1, 149:139:-1]})
    order.to_csv(lab.folder / "order.csv", index=False)
    np.save(lab.folder / "held.npy", ROWS[:7, ::-1])
    overrides = f"corpus.order={lab.folder / 'order.csv'}", f"corpus.held_out={lab.folder / 'held.npy'}"
    panel = lab.run("score", *lab.settings, *overrides, "step=30").table("panel").set_index("sequence")
    assert panel.loc[[149, 129, 40], ["cohort", "batch", "exposures"]].values.tolist() == [
        [5, 1, 2],
        [10, 6, 1],
        [30, 28, 1],
    ]
    controls = panel[panel["cohort"].isna()]
    assert controls.index.tolist() == list(range(150, 157))
    expected = whole_logits_scores(tiny_model("gpt2", seed=30), ROWS[:7, ::-1].copy())
    np.testing.assert_allclose(controls["loglik"], expected[:, 0], atol=1e-4)


def test_a_resharded_copy_is_refused_and_can_be_left_out(lab, folder):
    lab.run("score", *lab.settings)
    shutil.rmtree(folder / "step5")
    copy = tiny_model("gpt2", seed=30)
    copy.transformer.ln_f.bias.data[0] = -0.0
    copy.save_pretrained(folder / "step5", max_shard_size="20KB")
    message = lab.refusal("profile", *lab.settings)
    assert "step5 and step30 hold the same weights" in message and "model.skip=[5]" in message
    run = lab.run("score", *lab.settings, "model.skip=[5]")
    assert run.metrics["work/rows_scored"] == 0 and run.table("panel")["step"].unique().tolist() == [0, 10, 20, 30]


def test_frozen_layers_and_an_idle_first_update_are_fine(lab, folder):
    for step in STEPS:
        edit(folder, step, lambda tensors: tensors["transformer.wpe.weight"].copy_(torch.eye(64, 32)))
    shutil.copytree(folder / "step0", folder / "step1")
    assert len(lab.run("score", *lab.settings).summary["notes"]) == 1


def borrow_embedding(tensors):
    tensors["transformer.wte.weight"] = tiny_model("gpt2", seed=30).transformer.wte.weight.data


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (borrow_embedding, "step10 and step30 share the tensor transformer.wte.weight"),
        (lambda tensors: tensors.pop("transformer.h.1.mlp.c_fc.weight"), "step10: 1 of its weights are missing"),
        (lambda tensors: tensors["transformer.ln_f.bias"].fill_(torch.nan), "step10: its tensor transformer.ln_f.bias"),
        (lambda tensors: tensors["transformer.wpe.weight"].mul_(1e38), "step10: the model gives non-finite"),
    ],
)
def test_a_faulty_checkpoint_is_named(lab, folder, change, message):
    edit(folder, 10, change)
    refusal = lab.refusal("profile", *lab.settings)
    assert message in refusal and "model.skip=[10]" in refusal


def test_a_neighbours_tensor_is_caught_by_the_setback_it_causes(lab, folder):
    for step in (20, 30):
        edit(folder, step, lambda tensors: tensors["transformer.ln_f.weight"].mul_(1 if step == 30 else 3))  # noqa: B023
    edit(folder, 20, borrow_embedding)
    assert "step20 scores worse than the checkpoints on both sides" in lab.refusal("profile", *lab.settings)


def test_missing_weights_stop_the_run_before_any_scoring(lab, folder):
    (folder / "step20" / "model.safetensors").unlink()
    assert "missing from step20" in lab.refusal("profile", *lab.settings)
    assert not list(lab.cache.glob("*/scores"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS + 50, "outside the model's vocabulary"),
        (np.tile(ROWS, 5), "longer than the model's context"),
        (ROWS[:100], "has 25 optimizer steps, but there is a checkpoint of step 30"),
        (ROWS.astype(float), "ids are integers"),
        (ROWS.astype(object), "not a whole .npy array of numbers"),
    ],
)
def test_unsuitable_rows_are_refused(lab, folder, rows, message):
    np.save(lab.folder / "rows.npy", rows)
    assert message in lab.refusal("profile", *lab.settings)


def test_controls_packed_with_a_separator_that_training_lacks_are_refused(lab, folder):
    np.save(lab.folder / "held.npy", np.where(np.arange(16) == 8, 0, ROWS[:40]))
    assert "packed differently" in lab.refusal("profile", *lab.settings, f"corpus.held_out={lab.folder / 'held.npy'}")


def test_a_faster_precision_is_used_only_if_it_agrees(lab, folder):
    assert "is off by up to" in lab.refusal("score", *lab.settings, "scoring.precision=bfloat16")
    for step in STEPS:
        tiny_model("gpt2", seed=step, initializer_range=0.02).save_pretrained(folder / f"step{step}")
    exact, fast = (lab.run("score", *lab.settings, f"scoring.precision={name}") for name in ("float32", "bfloat16"))
    assert fast.summary["provenance"]["precision"]["used"] == "bfloat16"
    assert 0 < (fast.table("panel")["loglik"] - exact.table("panel")["loglik"]).abs().mean() < 0.001


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_shards_under_a_launcher_leave_nothing_to_score(lab, folder, launcher):
    sweep = lab.shell("score", *lab.settings, "shards=2", "shard=0,1", f"hydra/launcher={launcher}", "-m")
    assert sweep.code == 0, sweep.stderr
    whole = lab.run("score", *lab.settings)
    assert whole.metrics["work/rows_scored"] == 0
    parts = pd.concat([pd.read_parquet(sweep.out / job / "panel.parquet") for job in "01"])
    pd.testing.assert_frame_equal(parts.sort_values(["step", "sequence"], ignore_index=True), whole.table("panel"))


def test_stopped_and_concurrent_jobs_give_the_panel_of_one(lab, folder):
    np.save(lab.folder / "rows.npy", np.random.default_rng(1).integers(0, 97, (4000, 65)))
    settings = [*lab.settings, "corpus.batch_size=100", "sampler.rows=500"]
    alone = lab.run("score", *settings, f"cache={lab.folder / 'other'}")
    for count, stop, code in [(1, signal.SIGKILL, -9), (2, signal.SIGTERM, 143)]:
        process = lab.start("score", *settings, f"out={lab.folder / 'again'}")
        wait_for(lambda count=count: len(list(lab.cache.glob("*/scores/*/[!.]*.npy"))) >= count, process)
        process.send_signal(stop)
        assert lab.finish(process).code == code
    kept = sum(len(np.load(shard)) for shard in lab.cache.glob("*/scores/*/[!.]*.npy"))
    pair = [lab.start("score", *settings, f"out={lab.folder / name}") for name in ("again", "beside")]
    pair = [lab.finish(process) for process in pair]
    for run in pair:
        pd.testing.assert_frame_equal(run.table("panel"), alone.table("panel"), check_exact=True)
    assert 0 < sum(run.metrics["work/rows_scored"] for run in pair) == alone.metrics["work/rows_scored"] - kept
