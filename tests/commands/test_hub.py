"""A toy run, served as Pythia by a mock Hub."""

import numpy as np
import pandas as pd
import pytest
from mock_hub import commit_of
from support import megatron_files, read_files, write_files

PYTHIA = ["model=pythia", "model.size=70m", "model.deduped=true", "corpus.batch_size=8", "estimator.outcome=loglik"]
REPO = "EleutherAI/pythia-70m-deduped"


@pytest.fixture(scope="module")
def trained(toy):
    run = toy.run("train", *toy.settings)
    rows, order = np.load(run.out / "rows.npy"), run.table("order")["sequence"].to_numpy()
    run.ids = np.concatenate([order, np.setdiff1d(np.arange(len(rows)), order)])
    run.rows = rows[run.ids]
    return run


@pytest.fixture
def served(hub, trained):
    branches = {path.name: read_files(path) for path in (trained.out / "checkpoints").iterdir()}
    hub.repos["model", REPO] = {**branches, "main": branches["step40"]}
    hub.repos["dataset", "EleutherAI/pile-deduped-pythia-preshuffled"] = {"main": megatron_files(trained.rows, 5000)}
    return hub


def test_the_hub_gives_the_profile_of_the_local_run(toy, lab, served, trained):
    whole = ["sampler.rows=80", "sampler.held_out=0"]
    on_disk = []
    served.on_download = lambda: on_disk.append(len(list(lab.cache.glob("*/downloads/*/"))))
    remote = lab.run("profile", *PYTHIA, *whole)
    local = toy.run("profile", *toy.settings, *whole, "estimator.outcome=loglik")
    pd.testing.assert_frame_equal(remote.table("profile"), local.table("profile"), atol=1e-5)

    assert sum(size for name, size in served.served if name.startswith("document")) < 1.1 * 320 * 48
    assert max(on_disk) <= 2 and not list(lab.cache.glob("*/downloads/*/"))
    assert commit_of(served.repos["model", REPO]["step10"]) in remote.summary["provenance"]["checkpoints"]["step10"]
    assert remote.summary["provenance"]["estimate"]["control"] == "not_yet_treated"
    assert "one more exposure" in " ".join(remote.summary["notes"])

    served.served.clear()
    again = lab.run("score", *PYTHIA, *whole)
    assert again.metrics["work/rows_scored"] == 0 and not served.served


def test_the_users_own_copy_is_used_and_kept(lab, served, trained):
    from huggingface_hub import hf_hub_download

    kept = [hf_hub_download(REPO, name, revision="step10") for name in ("config.json", "model.safetensors")]
    served.served.clear()
    shards = write_files(lab.folder / "shards", megatron_files(trained.rows, 5000))
    lab.run("score", *PYTHIA, f"corpus.path={shards}", "step=10")
    assert all(name.startswith("tokenizer") for name, _ in served.served)
    assert all(lab.folder.joinpath(path).exists() for path in kept)


def test_validation_text_is_packed_like_the_rows_and_kept_apart(lab, served, trained):
    served.repos["dataset", "EleutherAI/pile-deduped-pythia-preshuffled"] = {
        "main": megatron_files(np.maximum(trained.rows, 1))
    }
    texts = pd.DataFrame({"text": [f"def f{n}(x): return x + {n * n}" for n in range(60)]})
    texts.to_parquet(lab.folder / "validation.parquet")
    settings = [*PYTHIA, "sampler.rows=20", "sampler.held_out=30"]
    given = (
        f"corpus.validation={lab.folder / 'validation.parquet'}",
        f"corpus.tokenizer={trained.out}/checkpoints/step0",
    )
    both, alone = lab.run("profile", *settings, *given), lab.run("profile", *settings)
    pd.testing.assert_frame_equal(both.table("profile"), alone.table("profile"))
    assert not both.table("second_profile")["effect"].equals(both.table("profile")["effect"])
    assert both.table("panel")["validation"].sum() == 30 * 5
    (packed,) = lab.cache.glob("*/corpora/*/tokens.bin")
    assert np.fromfile(packed, np.uint16).min() > 0


def test_the_papers_experiment_runs_on_its_published_sample(lab, served, trained):
    def split(ids, rows):
        return pd.DataFrame({"input_ids": list(rows.astype(int)), "seq_idx": ids}).to_parquet()

    served.repos["dataset", "pietrolesci/pile-deduped-subset"] = {
        "main": {
            "data/train-0.parquet": split(np.arange(0, 320, 4), trained.rows[:320:4]),
            "data/validation-0.parquet": split(-100 - np.arange(20), trained.rows[400:420]),
        }
    }
    sweep = lab.run("profile", "experiment=pythia-profiles", *PYTHIA[1:], "model.steps=0:30:10")
    panel = pd.read_parquet(sweep.out / "0" / "panel.parquet").query("step == 30")
    assert panel["cohort"].fillna(-1).tolist() == [-1] * 20 + [10] * 20 + [20] * 20 + [30] * 20
    assert panel["validation"].tolist() == [True] * 20 + [False] * 60
    assert (sweep.out / "0" / "calibrated_profile.parquet").exists()


def test_plan_downloads_nothing_that_it_counts(lab, served):
    plan = lab.run("plan", *PYTHIA, "sampler.rows=10", "sampler.held_out=10")
    branches = served.repos["model", REPO]
    weights = sum(
        len(branches[f"step{10 * n}"][name]) for n in range(5) for name in ("config.json", "model.safetensors")
    )
    assert (plan.metrics["download_bytes"], plan.metrics["forward_passes"]) == (weights + 50 * 48, 250)
    assert {name for name, _ in served.served} == {"document.idx", "config.json"}


def test_bad_revisions_are_refused_before_any_download(lab, served):
    assert "has no step15" in lab.refusal("profile", *PYTHIA, "model.steps=[0,15]")
    del served.repos["model", REPO]["step20"]["model.safetensors"]
    assert "missing from step20" in lab.refusal("profile", *PYTHIA)
    served.repos["model", "EleutherAI/pythia-2.8b"] = served.repos["model", REPO]
    assert "model.skip=known_bad" in lab.refusal("profile", "model=pythia", "model.size=2.8b")
    assert "could not get the revisions" in lab.refusal("profile", "model=pythia", "model.size=1b")
    assert not served.served


def test_a_toys_checkpoints_know_their_own_order(lab, trained):
    order = trained.table("order")
    order.assign(sequence=order["sequence"].to_numpy()[::-1]).to_parquet(lab.folder / "other.parquet")
    settings = [
        "model=hf",
        f"model.path={trained.out}/checkpoints",
        "corpus=tokens",
        f"corpus.path={trained.out}/rows.npy",
    ]
    lab.run("score", *settings, f"corpus.order={trained.out}/order.parquet", "step=0", "sampler.held_out=5")
    assert "trained in another order" in lab.refusal("score", *settings, f"corpus.order={lab.folder}/other.parquet")
