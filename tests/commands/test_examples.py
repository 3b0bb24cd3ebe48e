"""Examples, tokens, groups and membership, through the commands and on the page."""

import re
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from support import GOLDEN, save_run, tiny_model

import rotelab
from rotelab.data.tokenizer import Tokenizer
from rotelab.profiling import retraining
from rotelab.profiling.example_tokens import token_gains
from rotelab.profiling.twins import train_twins
from rotelab.report.passages import Passage, marked_pieces
from rotelab.report.result import Exhibit, Result
from rotelab.report.tracking import _report_without_passages
from rotelab.runs.run import Sample

STEPS = [0, 4, 8, 12]
SMALL = {"sampler": {"rows": 12, "held_out": 40}, "estimator": {"draws": 0}}


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr("rotelab.report.saving.draw_figures", lambda *_, **__: {})


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    """A run on masked sequences of unequal lengths: 96 trained in order, and 44 left over."""
    folder, rng = tmp_path_factory.mktemp("ragged"), np.random.default_rng(0)
    ids = [rng.integers(2, 97, length).tolist() for length in rng.integers(8, 30, 140)]
    table = pd.DataFrame({"input_ids": ids, "labels": [[-100] * 3 + tokens[3:] for tokens in ids]})
    order = np.arange(96).reshape(12, 8).tolist()
    return rotelab.open_run(save_run(folder / "run", STEPS), table, order, cache=folder / "cache"), table


def plain(table, step, **options):
    return rotelab.score(tiny_model("gpt2", seed=step), table, **options)


def test_all_trained_sequences_are_ranked_from_three_passes_each(ragged):
    run, table = ragged
    sampled = rotelab.profile(run, **SMALL)
    labels = pd.DataFrame({"half": ["even", "odd"] * 70})
    every = rotelab.profile(run, **SMALL, examples={"all": True, "by": "half", "labels": labels})
    assert (len(sampled.examples), len(every.examples)) == (36, 96)
    assert every.metrics["work/rows_scored"] == 20 * (3 + 3 + 2)
    assert sampled.panel["tokens"].tolist() == [len(table["input_ids"][n]) - 3 for n in sampled.panel["sequence"]]

    loglik = np.column_stack([plain(table, step)["loglik"] for step in STEPS])
    net = loglik - loglik[sampled.panel["sequence"][sampled.panel["cohort"].isna()]].mean(axis=0)
    examples, base = every.examples.sort_values("sequence"), np.arange(96) // 32
    np.testing.assert_allclose(examples["effect"], np.diff(net)[range(96), base], atol=1e-4)
    np.testing.assert_allclose(examples["final_effect"], net[:96, -1] - net[range(96), base], atol=1e-4)
    assert every.groups["sequences"].tolist() == [48] * 4
    pd.testing.assert_frame_equal(every.membership, sampled.membership)


def test_token_gains_are_per_token_scores_and_need_no_model_once_cached(ragged):
    run, table = ragged
    sample = Sample(pd.DataFrame({"sequence": [5, 40, 70]}), run.sequences.take(np.array([5, 40, 70])))
    top = pd.DataFrame({"sequence": [70, 5], "cohort": [12, 4]})
    fresh = replace(run, cache=replace(run.cache, root=run.cache.root / "tokens"))
    assert [example.gains for example in token_gains(fresh, sample, top, [], None)] == [None, None]
    token_gains(fresh, sample, top, fresh.checkpoints, None)
    for example, row in zip(token_gains(fresh, sample, top, [], None), top.itertuples(), strict=True):
        after, before = (plain(table.iloc[[row.sequence]], row.cohort - back, per_token=True) for back in (0, 4))
        np.testing.assert_allclose(example.gains, [0, 0, 0, *(after["loglik"] - before["loglik"])], atol=1e-4)


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ({"by": "source"}, "no column 'source'"),
        ({"by": "source", "labels": {"source": ["a"] * 7}}, "140 rows"),
        ({"by": "source", "labels": {"sequence": [1, 1], "source": ["a", "b"]}}, "two values"),
        ({"by": "source", "labels": {"sequence": [999], "source": ["a"]}}, "no trained sequence"),
        ({"by": "source", "labels": {"sequence": ["1", "1,003"], "source": ["a", "b"]}}, "not a whole number"),
        ({"shown": 500}, "from 0 to 50"),
    ],
)
def test_bad_labels_are_refused_before_any_scoring(ragged, tmp_path, examples, message):
    with pytest.raises(rotelab.InputError, match=message):
        rotelab.profile(ragged[0], tmp_path, **SMALL, examples=examples)
    assert not list(tmp_path.rglob("scores"))


def test_a_toys_membership_scores_equal_their_definitions(toy):
    outcomes = "scoring.outcomes=[loglik,min_k,min_k_pp]"
    done = toy.run("profile", *toy.settings, "sampler.rows=20", "sampler.held_out=60", "estimator.draws=0", outcomes)
    trained = toy.run("train", *toy.settings).out
    run, panel = rotelab.open_run(trained, cache=toy.cache), done.table("panel")
    last = panel[panel["step"] == 40].set_index("sequence")
    texts = map(run.tokenizer.decode, run.sequences.take(last.index.to_numpy()))
    scores = last[["min_k", "min_k_pp"]].assign(
        loss=last["loglik"],
        zlib=last["loglik"] / [len(zlib.compress(text.encode())) for text in texts],
        reference=last["loglik"] - panel[panel["step"] == 0].set_index("sequence")["loglik"],
    )
    members, others = (scores[last["cohort"].notna() == side].to_numpy() for side in (True, False))
    membership = done.table("membership")
    assert list(membership.columns[:6]) == ["score", "step", "auc", "lower", "upper", "tpr"]
    measured = membership[membership["step"] == 40].set_index("score")["auc"][scores.columns]
    np.testing.assert_allclose(measured, (np.sign(members[:, None] - others).mean(axis=(0, 1)) + 1) / 2)
    assert "min_k_pp" in set(done.table("profile")["outcome"])

    top = done.table("examples").iloc[0]
    (passages,) = (exhibit.passages for exhibit in rotelab.load(done.out).exhibits if exhibit.name == "tokens")
    ids = run.sequences.take(np.array([int(top["sequence"])])).tokens
    assert "".join(text for _, text in passages[0].pieces) == run.tokenizer.decode(ids)
    again = toy.run("estimate", f"panel={done.out}/panel.parquet", "estimator.draws=0")
    pd.testing.assert_frame_equal(again.table("examples"), done.table("examples"), check_dtype=False)


def test_estimate_breaks_down_by_a_column_of_the_panel_or_of_another_file(lab):
    panel = pd.read_csv(GOLDEN / "clustered.csv")
    panel["Language"] = np.where(pd.factorize(panel["sequence"])[0] % 3, "en", "<b>fr</b>")
    panel.to_csv(path := lab.folder / "panel.csv", index=False)
    panel[["sequence", "Language"]].to_csv(labels := lab.folder / "labels.csv", index=False)
    line = ["estimate", "examples.by=Language", "estimator.draws=0"]
    inside = lab.run(*line, f"panel={path}")
    beside = lab.run(*line, f"panel={GOLDEN / 'clustered.csv'}", f"examples.labels={labels}")
    pd.testing.assert_frame_equal(inside.table("groups"), beside.table("groups"))
    assert inside.table("groups")["group"].tolist() == ["en", "<b>fr</b>"] * 2
    assert "<b>" not in (inside.out / "report.html").read_text()
    assert "differs" in lab.refusal("estimate", f"panel={path}", "examples.by=loglik")


def test_passages_stay_text_survive_loading_and_stay_out_of_wandb(tmp_path, monkeypatch):
    text = "\n</pre></div><script>secret()</script> naïve 日本語 \x1b[2J\u202e & more"
    tokenizer = Tokenizer.train(["plain words"], 260)
    ids = np.array(tokenizer.encode([text])[0])
    pieces = marked_pieces(ids, [f"up{1 + at % 2}" for at in range(len(ids))], tokenizer)
    assert "".join(piece for _, piece in pieces) == text.replace("\x1b", r"\x1b").replace("\u202e", r"\u202e")
    passages = (Passage("<i>name</i>", tuple(pieces)), Passage("whole", (("span", text[:40]),)))
    folder = Result(exhibits=[Exhibit("text", "Text", "A caption.", passages=passages)]).save(tmp_path / "out")
    assert not re.search("<script|<i>|\x1b", (folder / "report.html").read_text())
    assert rotelab.load(folder).exhibits[0].passages == passages

    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "wandb"))
    (entry,) = _report_without_passages(folder / "report.html").manifest.entries.values()
    with open(entry.local_path, encoding="utf-8") as sent:  # noqa: PTH123
        page = sent.read()
    assert "A caption." in page
    assert "secret" not in page
    assert "<span" not in page


def test_shards_fill_the_cache_for_all_examples_and_the_profile_then_loads_no_model(toy, monkeypatch):
    line = [*toy.settings, "sampler.rows=9", "sampler.held_out=30", "estimator.draws=0", "examples.all=true"]
    for shard in (0, 1):
        toy.run("score", *line, "shards=2", f"shard={shard}")
    monkeypatch.delattr("rotelab.scoring.loading.load_model")
    done = toy.run("profile", *line)
    assert (len(done.table("examples")), done.metrics["work/rows_scored"]) == (320, 0)


def test_validate_holds_examples_to_the_twin(toy, monkeypatch):
    trained = []
    monkeypatch.setattr(retraining, "train_twins", lambda *given: trained.append(train_twins(*given)) or trained[0])
    line = ["sampler.rows=15", "sampler.held_out=40", "estimator.draws=0", "repeats=1", "replica=false"]
    (row,) = toy.run("validate", *toy.settings, *line).table("example_validation").itertuples()
    pair = trained[0].pair
    run, twin = (scores - scores.loc[pair.controls].mean() for scores in (pair.run, pair.twin))
    slots = pair.slots[["sequence", "cohort"]].to_numpy(int).tolist()
    effects = [run.at[number, step] - run.at[number, step - 10] for number, step in slots]
    truths = [run.at[number, step] - twin.at[number, step] for number, step in slots]
    assert row.rank_correlation == pytest.approx(spearmanr(effects, truths).statistic)
    wins = [(run.at[number, step] > run.loc[pair.controls, step]).mean() for number, step in slots]
    assert row.auc_loss == pytest.approx(np.mean(wins))
    assert row.false_alarms < 0.2
