"""The recorders and the replay, on what real trainers write, against those trainers' own batches."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import datasets
import finetuning
import numpy as np
import pandas as pd
import peft
import pytest
import tokenizers
import torch
import transformers
import trl
from finetuning import base_model, consumed, examples, fine_tune, fit, logged, masked_loglik, merged
from lightning.pytorch.callbacks import ModelCheckpoint
from support import wandb_records

import rotelab
from rotelab import InputError
from rotelab.data.tokenizer import Tokenizer

TRAIN, HELD_OUT = rotelab.hold_out(examples(73), 0.2)
FAST = {"outcome": "loglik", "draws": 20}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Two epochs of 58 examples, 6 to a step, so that each epoch's last step is short."""
    folder = tmp_path_factory.mktemp("tuned")
    base_model().save_pretrained(folder / "base")
    TRAIN.to_parquet(folder / "train.parquet")
    HELD_OUT.to_json(folder / "held_out.jsonl")
    recorder = rotelab.TrainerRecorder(folder / "record", HELD_OUT)
    trainer = fine_tune(folder / "out", TRAIN, None, [recorder], None, HELD_OUT, eval_strategy="steps", eval_steps=3)
    return SimpleNamespace(folder=folder, trainer=trainer, cache=folder / "cache")


def assert_right_panel(panel, run, log, load):
    """Cohorts follow the log of batches, and the last scores follow whole logits."""
    first = {tuple(ids): step for step in sorted(log, reverse=True) for ids, _ in log[step]}
    last = panel[panel["step"] == panel["step"].max()]
    sequences, steps, model = run.sequences.take(last["sequence"].to_numpy()), np.unique(panel["step"]), load()
    seen = [first.get(tuple(ids.tolist())) for ids in sequences]
    assert last["cohort"].fillna(-1).tolist() == [steps[steps >= step][0] if step else -1 for step in seen]
    expected = [masked_loglik(model, *pair) for pair in zip(sequences, sequences.target_counts, strict=True)]
    np.testing.assert_allclose(last["loglik"], expected, atol=1e-4)


def test_a_recorded_and_a_replayed_trainer_give_one_right_profile(tuned, lab):
    folder, log, lab.cache = tuned.folder, merged(tuned.trainer.batches), tuned.cache
    recorded = rotelab.open_run(folder / "record", cache=tuned.cache)
    replayed = rotelab.open_run(folder / "out", TRAIN, held_out=HELD_OUT, base=folder / "base", cache=tuned.cache)
    assert consumed(recorded) == consumed(replayed) == log and recorded.steps == replayed.steps == [0, 4, 8, 12, 16, 20]
    np.testing.assert_allclose(recorded.learning_rate.loc[2:], replayed.learning_rate)

    line = [f"model.path={folder}/out", f"model.base={folder}/base", f"corpus.path={folder}/train.parquet"]
    typed = lab.run("profile", *line, f"corpus.held_out={folder}/held_out.jsonl", "estimator.outcome=loglik")
    assert_right_panel(typed.table("panel"), replayed, log, lambda: tuned.trainer.model)
    cells = rotelab.profile(recorded, estimator=FAST).cells
    np.testing.assert_allclose(cells["effect"], typed.table("profile")["effect"], atol=1e-6)
    assert typed.metrics["instantaneous/lower"] > 0 and "all the exposures up to" in typed.stdout
    assert lab.run("score", f"run={folder}/record", "model.steps=[0,8]").metrics["work/rows_scored"] == 0


@pytest.mark.parametrize("every", [None, 3])
def test_recording_changes_no_bit(tuned, tmp_path, every):
    callbacks = [rotelab.TrainerRecorder(tmp_path / "record", HELD_OUT, every)] if every else []
    trainer = fine_tune(tmp_path / "out", TRAIN, None, callbacks, None, HELD_OUT, eval_strategy="steps", eval_steps=3)
    torch.testing.assert_close(trainer.model.state_dict(), tuned.trainer.model.state_dict(), atol=0, rtol=0)


def test_scores_taken_in_training_need_no_checkpoints_and_reach_the_users_wandb_run(tuned, tmp_path, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    with wandb.init(mode="offline", dir=tmp_path, settings=wandb.Settings(silent=True, console="off")):
        recorder = rotelab.TrainerRecorder(tmp_path / "record", HELD_OUT, every=4)
        fine_tune(
            tmp_path / "out",
            TRAIN,
            None,
            [recorder],
            None,
            HELD_OUT,
            eval_strategy="steps",
            eval_steps=3,
            save_strategy="no",
        )
    wandb.teardown()

    assert sorted(path.name for path in tmp_path.glob("record/checkpoints/*")) == ["step0", "step20"]
    live, kept = (rotelab.open_run(folder / "record", cache=tuned.cache) for folder in (tmp_path, tuned.folder))
    result, expected = (rotelab.profile(run, estimator=FAST | {"control": "not_yet_treated"}) for run in (live, kept))
    pd.testing.assert_frame_equal(result.cells, expected.cells, atol=1e-5)
    curve = pd.DataFrame(record["item"] for record in wandb_records(tmp_path)["history"]).set_index("rotelab/step")
    diagonal = expected.cells.query("step == cohort").set_index("step")["effect"]
    np.testing.assert_allclose(curve["rotelab/loglik/instantaneous"].dropna(), diagonal, atol=1e-5)


def test_a_resumed_lora_run_is_recorded_and_replayed(tuned, tmp_path):
    def adapter():
        base = transformers.AutoModelForCausalLM.from_pretrained(tuned.folder / "base")
        return peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))

    def attempt(**options):
        recorder = rotelab.TrainerRecorder(tmp_path / "record", HELD_OUT)
        return fine_tune(
            tmp_path / "out", TRAIN, adapter(), [recorder], gradient_checkpointing=True, data_seed=7, **options
        )

    first = attempt()
    with pytest.raises(InputError, match="already holds a recording"):
        attempt()
    with (tmp_path / "record/log/rank0.bin").open("ab") as file:
        file.write(b"\x15 torn by a kill")
    again = attempt(resume=tmp_path / "out/checkpoint-12")
    log = merged({**first.batches, **again.batches})
    runs = [rotelab.open_run(tmp_path / "record"), rotelab.open_run(tmp_path / "out", TRAIN, held_out=HELD_OUT)]
    for run in runs:
        result = rotelab.profile(run, tuned.cache, estimator=FAST)
        assert consumed(run) == log and run.steps[0] == 0 and "skip" not in " ".join(result.notes)
        assert_right_panel(result.panel, run, log, lambda: again.model)
    with pytest.raises(InputError, match="must be there from the first step"):
        fine_tune(
            tmp_path / "late",
            TRAIN,
            adapter(),
            [rotelab.TrainerRecorder(tmp_path / "new")],
            tmp_path / "out/checkpoint-4",
        )


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [
        ({"dataloader_drop_last": True, "seed": 3}, None),
        ({"train_sampling_strategy": "sequential", "label_smoothing_factor": 0.1}, None),
        ({"train_sampling_strategy": "group_by_length"}, "trained with train_sampling_strategy=group_by_length"),
    ],
)
def test_any_sampler_is_recorded_and_only_a_known_one_is_replayed(tmp_path, changes, refusal):
    log = merged(
        fine_tune(
            tmp_path / "out", TRAIN, None, [rotelab.TrainerRecorder(tmp_path / "record")], max_steps=12, **changes
        ).batches
    )
    assert consumed(rotelab.open_run(tmp_path / "record", cache=tmp_path)) == log
    replayed = rotelab.open_run(tmp_path / "out", TRAIN, cache=tmp_path)
    if refusal:
        with pytest.raises(InputError, match=f"{refusal}.*TrainerRecorder"):
            rotelab.profile(replayed)
    else:
        assert consumed(replayed) == log


@pytest.mark.parametrize(
    ("sequences", "options", "message"),
    [
        (TRAIN.select(range(40)), {}, "would reach epoch"),
        (TRAIN.select(range(58)[::-1]), {}, "total_flos"),
        (datasets.concatenate_datasets([TRAIN, HELD_OUT.select([0])]), {}, "total_flos"),
        (TRAIN, {"batch_size": 6}, "say so with corpus.order=sequential"),
        (TRAIN, {"batch_size": 3, "order": "sequential"}, "took 6 sequences in an optimizer step"),
        (TRAIN, {"held_out": [3, 4]}, "held-out sequences were trained on"),
        (TRAIN, {"held_out": examples(40).remove_columns("labels")}, "masked tokens are in 58 of 58"),
    ],
)
def test_what_does_not_fit_the_trainers_folder_is_refused(tuned, sequences, options, message):
    with pytest.raises(InputError, match=message):
        rotelab.profile(rotelab.open_run(tuned.folder / "out", sequences, cache=tuned.cache, **options))


def test_the_trainers_pickle_is_never_run(tuned, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    out = shutil.copytree(tuned.folder / "out", tmp_path / "out")
    for path in out.rglob("training_args.bin"):
        arguments = torch.load(path, weights_only=False)
        arguments.run_name = Touches()
        torch.save(arguments, path)
    assert consumed(rotelab.open_run(out, TRAIN, cache=tmp_path)) == merged(tuned.trainer.batches)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("packing", [None, "bfd", "wrapped"])
def test_trls_masks_and_packs_are_followed(tmp_path, packing):
    rng = np.random.default_rng(0)
    words = [" ".join(rng.choice(list("abcdefgh"), rng.integers(2, 6))) for _ in range(120)]
    Tokenizer.train(words, 270).save(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    raw = datasets.Dataset.from_dict(
        {"prompt": [f"{n} {w}:" for n, w in enumerate(words[:60])], "completion": words[60:]}
    )
    train, held_out = rotelab.hold_out(raw, 0.25)
    packs = {"packing": True, "packing_strategy": packing, "max_length": 40} if packing else {}
    settings = finetuning.arguments(
        tmp_path / "out",
        trl.SFTConfig,
        bf16=False,
        per_device_train_batch_size=2,
        num_train_epochs=1,
        save_steps=2,
        **packs,
    )
    model = finetuning.tiny_model("llama", vocabulary=270, num_hidden_layers=1, initializer_range=0.05)
    model.save_pretrained(tmp_path / "base")
    trainer = logged(trl.SFTTrainer)(
        model, settings, train_dataset=train, eval_dataset=held_out, processing_class=tokenizer
    )
    trainer.add_callback(recorder := rotelab.TrainerRecorder(tmp_path / "record", held_out))
    with pytest.raises(InputError, match=r"trainer\.eval_dataset"):
        trainer.train()
    trainer.remove_callback(recorder)
    trainer.add_callback(
        rotelab.TrainerRecorder(tmp_path / "record", trainer.eval_dataset, every=2 if packing else None)
    )
    trainer.train()

    log, recorded = merged(trainer.batches), rotelab.open_run(tmp_path / "record", cache=tmp_path)
    trainer.train_dataset.save_to_disk(tmp_path / "train")
    replayed = rotelab.open_run(tmp_path / "out", tmp_path / "train", base=tmp_path / "base", cache=tmp_path)
    if packing == "wrapped":  # A pack may end in a prompt, which the logs leave out, and holds several answers.
        sizes = [
            {step: sorted(n for _, n in batch) for step, batch in steps.items()}
            for steps in (log, consumed(recorded), consumed(replayed))
        ]
        assert sizes[0] == sizes[1] == sizes[2]
        return
    assert consumed(recorded) == consumed(replayed) == log
    saved = tmp_path / f"out/checkpoint-{max(log)}"
    panel = rotelab.profile(recorded, estimator=FAST).panel
    assert_right_panel(panel, recorded, log, lambda: transformers.AutoModelForCausalLM.from_pretrained(saved))


def test_a_lightning_run_is_recorded_through_a_resume(tmp_path):
    saving = ModelCheckpoint(tmp_path / "saved", "{step}", every_n_train_steps=4, save_top_k=-1)
    first = fit(tmp_path, TRAIN, [saving, rotelab.LightningRecorder(tmp_path / "record", HELD_OUT)], max_steps=14)
    torch.testing.assert_close(first.state_dict(), fit(tmp_path, TRAIN, max_steps=14).state_dict(), atol=0, rtol=0)
    again = fit(
        tmp_path, TRAIN, [saving, rotelab.LightningRecorder(tmp_path / "record")], tmp_path / "saved/step=8.ckpt"
    )
    log = merged({step: first.batches[step] for step in range(1, 9)}, again.batches)
    run = rotelab.open_run(tmp_path / "record", cache=tmp_path)
    assert consumed(run) == log and run.steps[:4] == [0, 4, 8, 12]
    assert_right_panel(rotelab.profile(run, estimator=FAST).panel, run, log, lambda: again.model)


def test_two_ranks_are_recorded_and_replayed(tuned, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "0"}
    ranks = [
        subprocess.Popen(
            [sys.executable, finetuning.__file__, tmp_path],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.DEVNULL,
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(280) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    logs = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in "01"]
    log, recorded = merged(*(both["trainer"] for both in logs)), rotelab.open_run(tmp_path / "record", cache=tmp_path)
    assert consumed(recorded) == consumed(rotelab.open_run(tmp_path / "trainer", TRAIN, cache=tmp_path)) == log
    assert sum(map(len, log.values())) == 2 * 60  # Each epoch's tail is filled.
    last = tmp_path / "trainer" / "checkpoint-10"
    panel = rotelab.profile(recorded, estimator=FAST).panel
    assert_right_panel(panel, recorded, log, lambda: transformers.AutoModelForCausalLM.from_pretrained(last))
    assert consumed(rotelab.open_run(tmp_path / "lightning", cache=tmp_path)) == merged(
        *(both["lightning"] for both in logs)
    )


def test_a_users_files_are_never_taken_over(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match="holds checkpoints"):
        fine_tune(tmp_path / "out", TRAIN, None, [rotelab.TrainerRecorder(tmp_path)])


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor, pd.DataFrame, lambda ids: {"input_ids": ids}])
def test_hold_out_splits_any_data_set_alike(kind):
    parts = rotelab.hold_out(kind([[n] for n in range(50)]), 0.2, seed=1)
    train, held_out = (np.ravel(part["input_ids"] if isinstance(part, dict) else part).tolist() for part in parts)
    assert sorted(train + held_out) == list(range(50)) and held_out == rotelab.hold_out(list(range(50)), 0.2, 1)[1]
    assert len(held_out) == 10 and held_out != rotelab.hold_out(list(range(50)), 0.2, 2)[1]


def test_an_end_token_that_the_collator_may_have_hidden_is_asked_about(tmp_path):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(token): token for token in range(97)}, "0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="1", pad_token="1")
    rows = datasets.Dataset.from_list([{"input_ids": [*row, 1]} for row in finetuning.examples(12)["input_ids"]])
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    model = finetuning.tiny_model("llama", num_hidden_layers=1, eos_token_id=1)
    transformers.Trainer(model, finetuning.arguments(tmp_path, num_train_epochs=1), collator, rows).train()
    with pytest.raises(InputError, match=r"corpus\.padding=1"):
        rotelab.open_run(tmp_path, rows, cache=tmp_path / "cache")
    run = rotelab.open_run(tmp_path, rows, padding=1, cache=tmp_path / "cache")
    seen = (collator(list(rows))["labels"][:, 1:] != -100).sum(dim=1)
    assert run.sequences.take(np.arange(12)).target_counts.tolist() == seen.tolist()
