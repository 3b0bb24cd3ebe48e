"""`rotelab scan` against whole logits and transformers' own decoding."""

import json
from itertools import groupby

import numpy as np
import pytest
import torch
from support import greedy, tiny_model

import rotelab
from rotelab.data.tokenizer import Tokenizer
from rotelab.extraction.span_kinds import is_template, kind_of

CONTEXT = 64


def half_decoded(model, length, seed):
    """Random ids with stretches that the model itself continues, some of them across the edges of windows."""
    rng, ids = np.random.default_rng(seed), []
    while len(ids) < length:
        ids += rng.integers(2, 97, rng.integers(2, 9)).tolist()
        for _ in range(rng.choice([3, 12, 45])):
            ids.append(top_token(model, ids, len(ids)))
    return ids[:length]


def top_token(model, ids, position, context=CONTEXT):
    start = next(start for start in range(0, position, context // 2) if position < start + context)
    with torch.no_grad():
        return int(model(torch.tensor([ids[start:position]])).logits[0, -1].argmax())


def long_runs(is_top, suffix):
    runs = [list(run) for marked, run in groupby(range(len(is_top)), is_top.__getitem__) if marked]
    return [[run[0], run[-1] + 1] for run in runs if len(run) >= suffix]


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("scan"), tiny_model()
    model.save_pretrained(folder / "model")
    documents = [half_decoded(model, length, length) for length in (200, 64, 65, 40)] + [[5]]
    (folder / "ids.jsonl").write_text("".join(json.dumps({"input_ids": ids}) + "\n" for ids in documents))
    corpus = {"name": "tokens", "path": folder / "ids.jsonl"}

    def scan(model=folder / "model", cache=folder / "cache", **settings):
        return rotelab.scan(model, corpus, cache, **{"suffix": 10, "contexts": [2, 8]} | settings)

    return model, documents, scan, folder


def test_spans_equal_whole_logits_and_prompts_agree_with_generate(scanned, monkeypatch):
    model, documents, scan, _ = scanned
    monkeypatch.setattr("rotelab.extraction.scan_model.BLOCK_TOKENS", 2 * CONTEXT)
    result, tried = scan(), 0
    for ids, row in zip(documents, result.documents.itertuples(), strict=True):
        expected = long_runs([at > 0 and top_token(model, ids, at) == ids[at] for at in range(len(ids))], 10)
        spans = result.spans[result.spans["document"] == row.document]
        assert spans[["start", "stop"]].to_numpy().tolist() == expected
        assert (row.tokens, row.extractable_tokens) == (len(ids), sum(stop - start for start, stop in expected))
        for span in spans.dropna(subset="prompt").itertuples():
            for prompt in {length for length in (2, 8, span.prompt) if length <= span.prompt}:
                truth = ids[span.start - prompt : span.stop][:CONTEXT]
                decoded = greedy(model, [truth[:prompt]], len(truth) - prompt)[0].tolist()
                assert (decoded == truth) == (prompt == span.prompt)
            tried += 1
    assert tried >= 5
    assert (result.spans["start"] // 32 < result.spans["stop"] // 32)[result.spans["stop"] > CONTEXT].any()


def test_a_killed_scan_resumes_and_a_finished_one_loads_no_model(scanned, monkeypatch, tmp_path):
    from rotelab.scoring import top_tokens

    scan, batches, calls = scanned[2], top_tokens.top_token_batches, []

    def killed(*arguments):
        if len(calls) == 2:
            raise KeyboardInterrupt
        calls.append(len(arguments[1]))
        return batches(*arguments)

    whole = scan(cache=tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rotelab.extraction.scan_model.BLOCK_TOKENS", 2 * CONTEXT)
        patch.setattr("rotelab.extraction.scan_model.top_token_batches", killed)
        scan(cache=tmp_path)
    resumed = scan(cache=tmp_path)
    assert resumed.metrics["work/rows_tried"] == whole.metrics["work/rows_tried"] - sum(calls)
    monkeypatch.delattr("rotelab.scoring.loading.load_model")
    assert scan(cache=tmp_path).spans.equals(whole.spans)


def test_a_control_marks_only_what_it_gives_too_and_counts_give_kinds(scanned, tmp_path):
    _, documents, scan, folder = scanned
    tiny_model(seed=1).save_pretrained(tmp_path / "other")
    rotelab.SuffixIndex.build([documents[0]] * 6 + [documents[1]], tmp_path / "index")
    spans = scan(control=tmp_path / "other", index=tmp_path / "index").spans
    assert not spans["control"].any()
    assert spans.groupby("document")["duplicates"].min().tolist() == [6, 1, 0, 0]
    assert set(spans["kind"][spans["duplicates"] >= 6]) == {"recited"}
    same = scan(control=folder / "model").spans
    assert same["control"].all()
    assert same["control_tokens"].tolist() == same["tokens"].tolist()


def test_masked_tokens_are_in_no_span(scanned, tmp_path):
    _, documents, scan, folder = scanned
    span = scan().spans.query("tokens > 30").iloc[0]
    ids = documents[int(span["document"].removeprefix("sequence "))]
    labels = [token if at >= span["start"] + 5 else -100 for at, token in enumerate(ids)]
    (tmp_path / "masked.jsonl").write_text(json.dumps({"input_ids": ids, "labels": labels}))
    masked = rotelab.scan(folder / "model", {"name": "tokens", "path": tmp_path / "masked.jsonl"}, tmp_path, suffix=10)
    assert masked.spans[["start", "stop"]].iloc[0].tolist() == [span["start"] + 5, span["stop"]]


def test_the_command_names_files_and_records_and_a_control_may_have_another_tokenizer(lab):
    text = "To be, or not to be: that is <the> question. " * 2
    for name, words, size in (("model", "zz", 258), ("control", text, 275)):
        tokenizer = Tokenizer.train([words], size)
        model, ids = tiny_model("gpt2", vocabulary=size, max_position_embeddings=128), tokenizer.encode([text])
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        for _ in range(60):
            optimizer.zero_grad()
            model(torch.tensor(ids), labels=torch.tensor(ids)).loss.backward()
            optimizer.step()
        model.save_pretrained(lab.folder / name)
        tokenizer.save(lab.folder / name)
    (texts := lab.folder / "texts").mkdir()
    (texts / "a.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in ("something else", "", text)))
    (texts / "b.txt").write_text(text[:40])
    line = ["scan", f"model.path={lab.folder / 'model'}", f"corpus.path={texts}", "suffix=20"]
    done = lab.run(*line, f"control={lab.folder / 'control'}")
    documents, spans = done.table("documents"), done.table("spans")
    assert documents["document"].tolist() == [f"{texts}/{name}" for name in ("a.jsonl#1", "a.jsonl#3", "b.txt")]
    assert documents["extractable_tokens"].tolist() == [0, len(text) - 1, 39]
    assert (spans["text"].tolist(), spans["control"].tolist()) == ([text[1:], text[1:40]], [True, True])
    assert "a.jsonl#3" in done.sentences
    assert "&lt;the&gt;" in (done.out / "report.html").read_text()
    assert "question" not in json.dumps(done.summary)
    assert done.summary["quoting"] == ["spans"]
    listed = rotelab.scan(lab.folder / "model", ["no", text], lab.cache, suffix=20)
    assert listed.spans[["document", "text"]].to_numpy().tolist() == [["texts#2", text[1:]]]
    assert listed.metrics["work/rows_tried"] == 1
    none = lab.run(
        *line[:2], f"corpus.path={texts}/a.jsonl", "corpus.max_documents=1", "suffix=9", "model=hf", "corpus=files"
    )
    assert list(none.table("spans").columns[:4]) == ["document", "start", "stop", "prompt"]
    assert none.metrics["spans"] == 0
    assert "lower suffix=" in lab.refusal(*line[:3], "suffix=500")
    assert "context of 128" in lab.refusal(*line, "window=500")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x" + "=-" * 20 + "y", True),
        ("ab, ab, ab, ab, a", True),
        ("".join(f"row {n}: 0x{16 + 3 * n:X}\n" for n in range(8, 14)), True),
        ("row 1, row 2, row 4, row 8, row 16, row 32", False),
        ("Redistribution and use in source and binary forms", False),
        ("", False),
    ],
)
def test_templates(text, expected):
    assert is_template(text) == expected


def test_the_first_kind_that_fits_wins():
    kinds = [kind_of(copies, template) for copies, template in [(6, True), (5, True), (5, False), (0, False)]]
    assert kinds == ["recited", "reconstructed", "recollected", None]


def test_pythias_spans_equal_whole_logits_and_generate(pretrained, tmp_path):
    name = "EleutherAI/pythia-70m-deduped"
    model, tokenizer = pretrained(name, dtype=torch.float32), pretrained(name, "AutoTokenizer")
    text = "A list follows.\n" + "".join(f"item {number}\n" for number in range(1, 16)) + "Quite unexpectedly, it ends."
    (tmp_path / "list.txt").write_text(text)
    spans, ids = (
        rotelab.scan(name, tmp_path / "list.txt", tmp_path / "cache", suffix=12).spans,
        tokenizer(text).input_ids,
    )
    with torch.no_grad():
        is_top = model(torch.tensor([ids])).logits[0, :-1].argmax(-1).numpy() == ids[1:]
    assert spans[["start", "stop"]].to_numpy().tolist() == long_runs([False, *is_top], 12) != []
    start, stop, prompt = spans.loc[0, ["start", "stop", "prompt"]]
    assert greedy(model, [ids[start - prompt : start]], stop - start)[0].tolist() == ids[start - prompt : stop]
    assert spans["template"].all()
