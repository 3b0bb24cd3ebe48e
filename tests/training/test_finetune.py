"""`model=finetune` through the commands, from a small model on disk."""

import numpy as np
import pandas as pd
import pytest
from support import tiny_model, write_corpus

import rotelab
from rotelab.api.profiles import profile_options
from rotelab.data.tokenizer import Tokenizer

SHORT = ["trainer.steps=12", "trainer.checkpoint_every=4", "trainer.batch_size=8", "trainer.held_out=30"]
SAMPLE = ["sampler.rows=8", "sampler.held_out=30", "scoring.outcomes=[loglik]"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("finetune"), np.random.default_rng(0)
    texts = [path.read_text() for path in write_corpus(folder / "texts").iterdir()]
    tokenizer = Tokenizer.train(texts, 300)
    for name, width in (("base", 32), ("wider", 48)):
        tiny_model(vocabulary=300, hidden_size=width, initializer_range=0.05).save_pretrained(folder / name)
        tokenizer.save(folder / name)
    ids = [rng.integers(2, 300, length).tolist() for length in rng.integers(10, 20, 260)]
    labels = [[-100] * 4 + row[4:] for row in ids]
    pd.DataFrame({"input_ids": ids, "labels": labels}).to_parquet(folder / "examples.parquet")
    return folder


@pytest.fixture
def examples(files):
    model = ["model=finetune", f"model.path={files}/base", "trainer.lr=0.01"]
    return [*model, "corpus=tokens", f"corpus.path={files}/examples.parquet", *SHORT]


@pytest.mark.parametrize("lora", [0, 4])
def test_run_opens_what_train_wrote_and_gives_the_same_panel(lab, examples, lora):
    line = [*examples, f"model.lora={lora}"]
    folder, direct = lab.run("train", *line).out, lab.run("profile", *line, *SAMPLE)
    assert (folder / "checkpoints" / "step12" / "adapter_config.json").exists() == bool(lora)
    assert direct.metrics["work/updates"] == 0 and direct.metrics["instantaneous/effect"] > 0
    reopened = rotelab.profile(
        rotelab.open_run(folder), lab.cache, sampler={"rows": 8, "held_out": 30}, outcomes=["loglik"]
    )
    pd.testing.assert_frame_equal(reopened.panel, direct.table("panel"))


def test_masked_examples_are_extracted_by_their_answers_and_carry_canaries(lab, examples):
    table = lab.run("extract", *examples, "sampler.rows=20").table("extraction")
    assert set(table["context"]) == {4} and table["model"].nunique() == 2
    canary = ["study=canary", "digits=2", "canaries=2", "corpus.copies=[45]"]
    exposure = lab.run("study", *examples, *canary).table("exposure").groupby("copies")["exposure"].mean()
    assert exposure[45] > exposure[0]


def test_planted_passages_come_back_from_each_fine_tune_and_not_from_the_control(files, lab):
    line = ["model=finetune", f"model.path={files}/base", f"others=[{files}/wider]", "trainer.lr=0.01"]
    line += ["corpus=files", f"corpus.path={files}/texts", "corpus.length=24", "corpus.planted=1"]
    line += ["corpus.copies=[1,300]", "trainer.steps=50", "trainer.batch_size=8", "trainer.held_out=0"]
    table = lab.run("extract", *line).table("extraction").query("duplicates >= 300")
    assert table.groupby("model", sort=False)["extractable"].any().tolist() == [True, True, False]


def test_python_and_the_command_line_share_the_defaults_of_a_finetune(files, lab):
    import yaml

    shown = yaml.safe_load(lab.run("validate", "model=finetune", "model.path=any", "--cfg", "job").stdout)
    corpus = {"name": "files", "path": str(files / "texts"), "length": 8}
    run = rotelab.make_run({"name": "finetune", "path": str(files / "base")}, corpus, cache=lab.cache)
    assert vars(run.retraining.spec.trainer) == shown["trainer"] and shown["trainer"]["steps"] < 600
    assert vars(profile_options("validate", run, None, None, None).sampler) == shown["sampler"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("corpus.length=100", "longer than"),
        ("corpus.vocabulary=400", "its own tokenizer"),
        ("model.lora=-1", "model.lora"),
    ],
)
def test_sequences_that_do_not_suit_the_model_are_refused(files, lab, extra, message):
    line = ["model=finetune", f"model.path={files}/base", "corpus=files", f"corpus.path={files}/texts", *SHORT]
    assert message in lab.refusal("train", *line, extra)
