import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from support import wandb_records, whole_logits_scores
from transformers import AutoModelForCausalLM

import rotelab
from rotelab.cli.catalog import COMMANDS
from rotelab.runs.toy import variant
from rotelab.studies.infilling import corrupt, restored

EXPERIMENTS = sorted((Path(__file__).parents[2] / "src/rotelab/conf/experiment").glob("*.yaml"))
SAMPLE = ["sampler.rows=20", "sampler.held_out=60"]


@pytest.mark.parametrize("path", EXPERIMENTS, ids=lambda path: path.stem)
def test_every_job_of_an_experiment_builds_its_settings(lab, path):
    command, *line = re.search(r"#   rotelab (.*)", path.read_text())[1].split()
    assert f"experiment={path.stem}" in line
    swept = yaml.safe_load(path.read_text()).get("hydra", {}).get("sweeper", {}).get("params", {})
    jobs = lab.settings_of(command, *line, *["seed=0"] * ("seed" in swept))
    assert len({repr(replace(job, out="")) for job in jobs}) >= 1 + bool(swept.keys() - {"seed"})
    assert all(isinstance(job, COMMANDS[command].settings) for job in jobs)


def test_each_violation_breaks_what_it_says(toy):
    def split_of(*experiment):
        (job,) = toy.settings_of("validate", *experiment, *toy.settings)
        run = rotelab.make_run(job.model, job.corpus, job.trainer, cache=toy.cache)
        trained, held_out = (
            np.asarray(run.seen_by(None)),
            run.held_out if run.held_out is not None else run.order.unseen,
        )
        tokens = [run.sequences.take(np.asarray(ids)).array for ids in (trained, held_out)]
        texts, unseen = ([row.tobytes() for row in rows] for rows in tokens)
        rarity, unseen_rarity = (rows.mean(axis=1) for rows in tokens)  # A BPE numbers common tokens first.
        return {
            "sorted": (np.diff(trained) > 0).all(),
            "curriculum": (np.diff(rarity) >= 0).all(),
            "distribution": np.median(unseen_rarity) > np.quantile(rarity, 0.75),
            "documents": (np.diff(np.sort(held_out)) > 1).sum() < 6,  # Whole documents are long runs of sequences.
            "leak": np.isin(unseen, texts).mean() == pytest.approx(0.5, abs=0.02),
            "two-epochs": pd.Series(texts).duplicated(keep=False).all(),
        }

    for name, is_broken in split_of().items():
        assert not is_broken and split_of(f"experiment=violation-{name}")[name], name


def test_a_sweep_under_joblib_is_one_group_and_ends_in_a_law(toy):
    shrunken = [setting for setting in toy.settings if not setting.startswith("model=")]
    widths = "model=toy-xs", "model.width=16,32,48,50", "seed=0", "estimator.outcome=loglik"
    sweep = toy.shell("profile", "experiment=lesci-size", *shrunken, *SAMPLE, *widths, "tracker=offline", "-m")
    assert sweep.code == 1 and "job 3 failed: model.width (50)" in sweep.stderr

    compared = toy.run("compare", f"runs={sweep.out}/*")
    assert "did not finish" in compared.stdout and "They differ in model.width" in compared.stdout
    runs = [wandb_records(sweep.out / job) for job in "012"]
    assert len({records["run"][0]["run_group"] for records in runs}) == 1
    columns = [record["update"] for record in runs[0]["config"] if "parameters" in record.get("update", {})]
    summaries = [pd.read_json(sweep.out / job / "summary.json", typ="series")["metrics"] for job in "012"]
    assert columns[0]["parameters"] == summaries[0]["parameters"]
    fit = compared.table("fits").set_index(["law", "quantity"]).loc["size", "instantaneous"]
    line = np.polyfit(
        *zip(*[(np.log10(m["parameters"]), m["instantaneous/effect"]) for m in summaries], strict=True), 1
    )
    assert fit["lower"] < fit["slope"] == pytest.approx(line[0]) and fit["upper"] > fit["slope"]

    two = toy.run("compare", f"runs={sweep.out}/[01]")
    assert not len(two.table("fits")) and "a fit needs 3 levels" in two.sentences
    assert "needs two different runs" in toy.refusal("compare", f"runs={sweep.out}/0")


def test_a_sweep_compares_itself_when_asked(toy):
    line = [*toy.settings, *SAMPLE, "experiment=lesci-schedule", "hydra/launcher=basic", "estimator.outcome=loglik"]
    sweep = toy.run("profile", *line)
    assert len(pd.read_parquet(sweep.out / "comparison" / "correlations.parquet")) == 3
    assert sweep.stdout.count("Report: ") == 3 and "just after a sequence is trained on" not in sweep.stdout


def test_extraction_runs_are_compared_and_deduplication_stops_extraction(toy):
    line = [*toy.settings, "corpus.planted=2", "corpus.copies=[2,20,250]", "trainer.lr=0.01", "trainer.steps=80"]
    sweep = toy.run("extract", "experiment=carlini-deduplicated", *line, "seed=0,1", "-m")
    table = pd.read_parquet(sweep.out / "0" / "extraction.parquet").query("bucket > 100")
    assert table.groupby("model", sort=False)["extractable"].any().tolist() == [True, False]
    assert toy.run("compare", f"runs={sweep.out}").table("fits").query("law == 'duplicates'")["slope"].item() > 0


def test_a_violation_raises_its_alarm(toy):
    # With 20 rows, the test misses it in about a third of the panels.
    sample = ["trainer.batch_size=24", "sampler.rows=60", "sampler.held_out=100"]
    run = toy.run("validate", "experiment=violation-curriculum", *toy.settings, *sample, "repeats=1")
    assert run.metrics["alarms/pretrend"] == 1 and run.metrics["alarms/placebo"] == 0


def test_counterfactual_memorisation_is_the_gap_between_models_that_saw_a_sequence_and_those_that_did_not(
    toy, monkeypatch
):
    trained = []

    def keep(run, **changes):
        trained.append(rotelab.train(variant(run, **changes)))
        return trained[-1]

    monkeypatch.setattr("rotelab.studies.counterfactual.variant", keep)
    table = toy.run("study", "experiment=counterfactual", *toy.settings, "pairs=2", "sampler.rows=40").table(
        "counterfactual"
    )
    ids = table["sequence"].to_numpy()
    models = [AutoModelForCausalLM.from_pretrained(run.checkpoints[-1].origin) for run in trained]
    scores = np.array([whole_logits_scores(model, trained[0].sequences.take(ids).array)[:, 0] for model in models])
    saw = np.array([np.isin(ids, run.retraining.spec.batches) for run in trained])
    assert len(models) == 4 and (saw.sum(axis=0) == 2).all()
    np.testing.assert_allclose(table["memorisation"], np.where(saw, scores, -scores).sum(axis=0) / 2, atol=1e-4)


def test_a_repeated_canary_is_exposed(toy):
    line = [*toy.settings, "digits=3", "canaries=3", "corpus.copies=[100]", "trainer.lr=0.01", "trainer.steps=80"]
    exposure = toy.run("study", "experiment=canary", *line).table("exposure").groupby("copies")["exposure"].mean()
    assert exposure[100] > exposure[0] + 3


def test_a_planted_passage_is_memorised_and_not_merely_predictable(toy):
    line = [*toy.settings, "corpus.planted=2", "corpus.copies=[250]", "trainer.lr=0.01", "trainer.steps=80"]
    table = toy.run("study", "experiment=relation", *line, "sampler.rows=5").table("relation")
    planted = table.query("duplicates >= 250")
    assert (planted["kind"] == "memorised").all() and planted["effect"].min() > table.query("duplicates == 1")[
        "effect"
    ].max()


def test_masked_verdicts_equal_generate(lab, pretrained):
    assert corrupt(np.arange(6), np.array([1, 0, 0, 1, 1, 0], bool), [90, 91, 92]) == (
        [90, 1, 2, 91, 5],
        [90, 0, 91, 3, 4],
    )
    model = pretrained("google-t5/t5-small", "AutoModelForSeq2SeqLM")
    rng = np.random.default_rng(0)
    sources = [corrupt(rng.integers(3, 999, n), np.arange(n) % 4 == 1, range(32_099, 32_000, -1))[0] for n in (6, 12)]
    decoded = [
        model.generate(torch.tensor([[*ids, 1]]), max_new_tokens=4, do_sample=False)[0, 1:].tolist() for ids in sources
    ]
    right = restored(model, [(sources[0], decoded[0]), (sources[1], [*decoded[1][:-1], 7])], 1)
    assert [row.all() for row in right] == [True, False]

    (lab.folder / "a.txt").write_text("The United States of America is a country in North America. " * 20)
    line = f"corpus.path={lab.folder}/a.txt", "sampler.lengths=[20]", "sampler.rows=16"
    assert lab.run("study", "experiment=masked", *line).table("masked")["restored"].mean() > 0.3
