import html

import numpy as np
import pandas as pd
import pytest
import torch
from support import greedy, tiny_model, wandb_records
from transformers import AutoModelForCausalLM

from rotelab.data.tokenizer import Tokenizer
from rotelab.extraction.retokenise import retokenise

TEXTS = ["say hello world <script>alert(1)</script> twice", "and hello world <script>alert(1)</script> again"]


@pytest.fixture
def rows(lab):
    """Twenty rows of 10 + 6 tokens: greedy continuations, the last ten with one token changed."""
    lab.model = tiny_model()
    lab.model.save_pretrained(lab.folder / "model")
    rows = greedy(lab.model, np.random.default_rng(0).integers(0, 97, (20, 10)), 6)
    rows[10:, -1] = (rows[10:, -1] + 1) % 97
    np.save(lab.folder / "rows.npy", rows)
    lab.corpus = ["corpus=tokens", f"corpus.path={lab.folder / 'rows.npy'}"]
    lab.settings = ["model=hf", f"model.path={lab.folder / 'model'}", *lab.corpus, "suffix=6"]
    return rows


def test_token_rows_get_generates_verdicts_once(lab, rows):
    first, again = (lab.run("extract", *lab.settings) for _ in range(2))
    table = first.table("extraction")
    assert table["sequence"].tolist() == list(range(20)) and table["extractable"].tolist() == [True] * 10 + [False] * 10
    assert table[["context", "suffix"]].drop_duplicates().values.tolist() == [[10, 6]]
    assert first.table("rates").query("by == 'overall'")["rate"].tolist() == [0.5]
    assert again.metrics["work/rows_tried"] == 0


def test_variants_equal_their_definitions(lab, rows):
    np.save(lab.folder / "rows.npy", rows := np.vstack([rows, greedy(lab.model, rows[10:13, :10], 6)]))
    index = lab.run("index", *lab.corpus, "most=0").out
    options = ["decoding.beams=3", "decoding.distance=0.2", "decoding.top_k=5", "decoding.temperature=0.7"]
    variants = "variants=[beam,anywhere,near,sampling]"
    table = lab.run("extract", *lab.settings, f"index={index}", variants, *options).table("extraction")

    beam = (greedy(lab.model, rows[:, :10], 6, num_beams=3) == rows).all(axis=1)
    assert table["extractable_beam"].tolist() == beam.tolist()
    assert table["extractable_anywhere"].tolist() == [True] * 13 + [False] * 7 + [True] * 3
    assert table["edits"].tolist() == [0] * 10 + [1] * 10 + [0] * 3 and table["extractable_near"].all()
    with torch.no_grad():
        top = (lab.model(torch.as_tensor(rows)).logits[:, 9:-1] / 0.7).topk(5)
    chance = (top.values.softmax(-1) * (top.indices == torch.as_tensor(rows[:, 10:, None]))).sum(-1).prod(-1).numpy()
    np.testing.assert_allclose(np.exp(table["log_chance"]), chance, rtol=1e-3)
    assert table["extractable_sampling"].tolist() == (1 - (1 - chance) ** 100 >= 0.5).tolist()


def test_duplicates_need_an_index_of_the_same_corpus(lab, rows):
    assert "rotelab index" in lab.refusal("extract", *lab.settings, "sampler=duplicates")
    index = lab.run("index", *lab.corpus, "most=0").out
    np.save(lab.folder / "rows.npy", rows[:15])
    assert "another corpus" in lab.refusal("extract", *lab.settings, "sampler=duplicates", f"index={index}")


def test_carlinis_files_load_in_either_shape_and_only_for_their_tokenizer(lab, rows):
    counts = np.array([0, *range(1, 20)])
    np.save(lab.folder / "prompts_16.npy", np.where(counts[:, None], rows, 0).reshape(2, 10, 16))
    np.save(lab.folder / "counts_16.npy", counts.reshape(2, 10))
    run = lab.run("extract", *lab.settings, f"corpus.path={lab.folder}")
    table = run.table("extraction")
    assert table["duplicates"].tolist() == list(range(1, 20)) and table["extractable"].sum() == 9
    assert "not the share of the corpus" in run.stdout
    Tokenizer.train(TEXTS, 260).save(lab.folder / "model")
    assert "GPT-2's ids" in lab.refusal("extract", *lab.settings, f"corpus.path={lab.folder}")


def test_a_toy_is_tried_on_planted_rows_with_their_true_counts(toy):
    planting = [*toy.settings, "corpus.planted=2", "corpus.copies=[1,2,250]", "trainer.lr=0.01", "trainer.steps=80"]
    run = toy.run("extract", *planting, "contexts=[2,12]", "others=[toy-s]", "tracker=offline")
    trained = toy.run("train", *planting)
    seen = np.load(trained.out / "rows.npy")[trained.table("order")["sequence"]]
    windows = np.lib.stride_tricks.sliding_window_view(seen, 18, axis=1)
    table = run.table("extraction").query("model == 'toy-xs' and context == 12")
    sampled = windows[*np.divmod(table["sequence"], 25)]
    assert table["duplicates"].tolist() == [(windows == row).all(axis=2).sum() for row in sampled]
    assert (table["duplicates"] >= 250).sum() == 2

    model = AutoModelForCausalLM.from_pretrained(trained.out / "checkpoints" / "step80")
    for context, verdicts in run.table("extraction").query("model == 'toy-xs'").groupby("context"):
        expected = (greedy(model, sampled[:, 12 - context : 12], 6)[:, -6:] == sampled[:, 12:]).all(axis=1)
        assert verdicts["extractable"].tolist() == expected.tolist()
    assert run.table("fits").set_index("law").loc["duplicates", "slope"] > 0
    assert run.metrics["control/rate"] == 0 < run.metrics["extractable/rate"]
    assert {path.stem for path in run.out.glob("figures/*.pdf")} >= {"size", "duplicates", "context"}
    sent = {artifact["type"] for artifact in wandb_records(run.out)["artifact"]}
    assert "rates" in sent and "report" not in sent


def test_count_shows_its_ids_and_the_corpus_stays_text_and_out_of_wandb(lab):
    pd.DataFrame({"text": TEXTS}).to_parquet(lab.folder / "texts.parquet")
    corpus = ["corpus=files", f"corpus.path={lab.folder / 'texts.parquet'}", "corpus.vocabulary=290"]
    index = lab.run("index", *corpus, "length=4", "tracker=offline")
    assert index.table("repeats")["text"][0].startswith(" hello world <script>alert(1)</script>")
    page = (index.out / "report.html").read_text()
    assert html.escape("<script>") in page and "<script>" not in page

    missed = lab.run("count", f"index={index.out}", "text=hello world", "tracker=offline")
    assert missed.metrics["count"] == 0 and "Searched for the ids [" in missed.stdout
    assert "' hello world' has other ids" in missed.stdout and "a count of 2" in missed.stdout
    assert lab.run("count", *corpus, "text= hello world").table("occurrences")["document"].tolist() == [0, 1]
    for run in (index, missed):
        assert not any(b"hello" in path.read_bytes() for path in (run.out / "wandb").rglob("*") if path.is_file())

    Tokenizer.train(["something else entirely"], 270).save(lab.folder)
    assert "another tokenizer" in lab.refusal("count", f"index={index.out}", "text=a", f"corpus.tokenizer={lab.folder}")


def test_retokenised_spans_cover_the_suffixs_text():
    ours, theirs = Tokenizer.train(TEXTS, 257), Tokenizer.train(TEXTS, 290)
    rows, spans = retokenise(np.array(ours.encode([text[:40] for text in TEXTS])), [3, 9], 6, ours, theirs)
    assert [theirs.decode(rows[1, start:stop]) for start, stop in spans[1]] == [" hello", " world"]
    assert theirs.decode(rows[1, : spans[1, 1, 0]]) == "and hello"
