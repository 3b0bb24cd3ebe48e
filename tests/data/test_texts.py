import csv
import gzip
import io
import json
import logging
import os

import numpy as np
import pandas as pd
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from rotelab import InputError
from rotelab.api.corpora import open_texts
from rotelab.data import pieces, texts
from rotelab.data.delimited import delimited_texts, find_dialect
from rotelab.data.tokenized import tokenize_corpus
from rotelab.settings.corpus import HubCorpusConfig, TextCorpusConfig

TEXTS = ["one, two; three", 'NA said "null"\nnext line', "007", "  café ☕ ", "2024-01-02", "<|endoftext|>"]


def documents(path, cache, **options):
    return ["".join(parts) for parts in open_texts(TextCorpusConfig("files", str(path), **options), cache).documents()]


def delimited(separator, header=("id", "text"), before=""):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *enumerate(TEXTS)])
    return (before + text.getvalue()).encode()


JSONL = "".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(TEXTS)).encode()
FILES = {
    "a.jsonl": JSONL,
    "bom [1].jsonl": b"\xef\xbb\xbf" + JSONL.replace(b"\n", b"\r\n"),
    "a.jsonl.gz": gzip.compress(JSONL),
    "a.jsonl.zst": zstandard.compress(JSONL),
    "a.ndjson": JSONL,
    "lines.json.gz": gzip.compress(JSONL.replace(b'"id": 5', b'"id": {"new": null}')),
    "list.json": json.dumps([{"Text": text} for text in TEXTS], indent=2).encode(),
    "strings.json": json.dumps(TEXTS).encode(),
    "indented.json": "".join(json.dumps({"text": text}, indent=2) for text in TEXTS).encode(),
    "a.csv": delimited(","),
    "A.CSV": delimited(";", ("ID", "Text"), "\ufeffMy texts\n\n"),
    "a.tsv.gz": gzip.compress(delimited("\t")),
    "a.parquet": pd.DataFrame({"text": TEXTS}).to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_text(tmp_path, cache, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert documents(tmp_path / name, cache) == TEXTS


@pytest.mark.parametrize("column", [["2024-01-02", "2024-01-03T04:05"], ["007", "1.50"], ["NA", "null"]])
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_text_that_looks_like_something_else_stays_text(tmp_path, cache, name, column):
    lines = [json.dumps({"text": text}) for text in column] if name == "a.jsonl" else ["text", *column]
    (tmp_path / name).write_text("\n".join(lines))
    assert documents(tmp_path / name, cache) == column


@pytest.mark.parametrize("part", [1 << 20, 1])
def test_a_text_file_is_one_document_however_it_is_read(tmp_path, cache, monkeypatch, part):
    monkeypatch.setattr(texts, "PART", part)
    (tmp_path / "in" / "deep").mkdir(parents=True)
    (tmp_path / "in" / "a.txt").write_bytes("\ufefffirst\r\n\r\n  second\x0c\u2028.".encode())
    (tmp_path / "in" / "deep" / "b.txt.gz").write_bytes(gzip.compress(b"third\n"))
    expected = ["first\n\n  second\x0c\u2028.", "third\n"]
    assert documents(tmp_path / "in", cache) == documents(tmp_path / "in/**/*.txt*", cache) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text\nplain\nwith, an unquoted comma\n", "line 3 has 2 fields"),
        ("a.csv", b"id,body\n1,x\n", "no column named text"),
        ("a.jsonl", b'{"body": "x"}\n', "set corpus.column= to one of body"),
        ("a.jsonl", b'{"text": "x"}\n{"text": null}\n', "record 2 is not text"),
        ("a.jsonl", b'{"text": "x"}\n{"text": "y', "cannot be read"),
        ("a.txt", "café au lait".encode("cp1252"), "UTF-8"),
        ("a.json", b'[{"text": "x"}, {"text": 7}]', "record 2 is not text: 7"),
        ("a.jsonl", b'["id1", "x"]\n["id2", "y"]', "record 1 is not text"),
        ("a.jsonl", b'{"text": "cut \\ud83d"}', "record 1 holds half of a surrogate pair"),
        ("a.txt", "some words".encode("utf-16-le"), "UTF-8"),
        ("a.jsonl", JSONL.decode().encode("utf-16"), "UTF-8"),
        ("a.txt.gz", gzip.compress(JSONL)[:-20], "cannot be read"),
        ("a.txt.zst", zstandard.compress(JSONL)[:-20], "cannot be read"),
        ("a.txt.zst", zstandard.compress(JSONL)[4:], "cannot be read"),
        ("a.parquet", FILES["a.parquet"][:-20], "cannot be read"),
        ("a.csv", b'id,text\n1,x\n2,"Stop," she said\n', "quotation marks from line 3"),
        ("a.tsv", b'text\n"Hello\nnine inches, 9"\n', "may enclose one text"),
        ("a.txt", b"", "holds no text"),
    ],
)
def test_bad_files_are_refused(tmp_path, cache, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        tokenize_corpus(open_texts(TextCorpusConfig("files", str(tmp_path / name)), cache), 260, cache)


@pytest.mark.parametrize(
    "written",
    [
        ['"Hello', "plain", 'nine inches, 9"'],
        ['"Stop," she said', '"Go"', "plain"],
        ['"never closed', "plain"],
        ['a "word"', '"Go"'],
    ],
)
def test_a_tsv_with_raw_quotes_keeps_every_record(tmp_path, cache, written):
    (tmp_path / "a.tsv").write_text("id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(written)))
    assert documents(tmp_path / "a.tsv", cache) == written


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(st.lists(st.text('ab ",\n\r', max_size=6), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, written, separator):
    with (path := tmp_path_factory.getbasetemp() / "written.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "text"), *enumerate(written)])
    assert list(delimited_texts(path, "text", find_dialect(path, "text"))) == written


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        (["a.jsonl", "LICENSE", "README.md"], ["a.jsonl"]),
        (["LICENSE.txt", "b.txt", "readme.txt"], ["LICENSE.txt", "b.txt"]),
        (["README.md", "guide.md"], ["README.md", "guide.md"]),
    ],
)
def test_files_about_the_data_are_no_documents(tmp_path, names, kept):
    for name in names:
        (tmp_path / name).touch()
    for pattern in (tmp_path, tmp_path / "*"):
        assert [path.name for path in texts.find_files(str(pattern))] == kept


def test_a_space_after_a_separator_is_text_unless_the_header_has_it_too(tmp_path, cache):
    (tmp_path / "a.csv").write_text('id, text\n1, plain\n2, "a, b"\n')
    (tmp_path / "b.csv").write_text("id,text\n1, indented\n")
    assert documents(tmp_path / "*.csv", cache) == ["plain", "a, b", " indented"]


def test_documents_are_named_by_file_and_record(tmp_path, cache):
    for folder in ("first", "copy"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.json").write_text('["one", "", "three"]')
        (tmp_path / folder / "b.txt").write_text("four")
        built = tokenize_corpus(open_texts(TextCorpusConfig("files", str(tmp_path / folder)), cache), 260, cache)
        assert built.document_names() == [str(tmp_path / folder / name) for name in ("a.json#1", "a.json#3", "b.txt")]
        assert [built.tokenizer.decode(built.document(number)) for number in range(3)] == ["one", "three", "four"]


def test_a_data_set_with_a_number_among_its_texts_is_refused_and_settings_are_left_alone(tmp_path, cache):
    import datasets

    def state():
        level = logging.getLogger("datasets").level
        return level, datasets.are_progress_bars_disabled(), datasets.config.HF_UPDATE_DOWNLOAD_COUNTS

    before = state()
    for name, value in (("good", "y"), ("mixed", 7)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "train.json").write_text(json.dumps([{"text": "x"}, {"text": value}]))
    reading = open_texts(HubCorpusConfig("hf", str(tmp_path / "good")), cache).documents()
    assert (list(next(reading)), state()) == (["x"], before)
    with pytest.raises(InputError, match="not text"):
        list(open_texts(HubCorpusConfig("hf", str(tmp_path / "mixed")), cache).documents())
    assert state() == before


def test_a_data_set_is_read_by_split(tmp_path, cache):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "train.jsonl").write_bytes(JSONL)
    (tmp_path / "set" / "test.jsonl").write_text('{"id": 0, "text": "other"}')
    corpus = HubCorpusConfig("hf", str(tmp_path / "set"), max_documents=4)
    assert ["".join(parts) for parts in open_texts(corpus, cache).documents()] == TEXTS[:4]


def test_the_store_holds_the_text_and_is_keyed_by_content(tmp_path, cache):
    def build(name):
        return tokenize_corpus(open_texts(TextCorpusConfig("files", str(tmp_path / name)), cache), 270, cache)

    for name in ("a.jsonl", "b.jsonl"):
        (tmp_path / name).write_bytes(JSONL)
    built = build("a.jsonl")
    assert [built.tokenizer.decode(ids[:-1]) for ids in np.split(built.tokens, built.ends[:-1])] == TEXTS
    assert (built.tokens == built.tokenizer.end_id).sum() == len(TEXTS)
    assert build("b.jsonl").folder == built.folder

    before = (tmp_path / "a.jsonl").stat()
    (tmp_path / "a.jsonl").write_bytes(JSONL.replace(b"one", b"ten"))
    os.utime(tmp_path / "a.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert build("a.jsonl").tokenizer.decode(build("a.jsonl").tokens).startswith("ten,")


def test_a_long_document_is_tokenised_as_if_whole(cache, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 3000)
    source = open_texts(TextCorpusConfig("stdlib", max_documents=3), cache)
    built = tokenize_corpus(source, 400, cache)
    whole = built.tokenizer.encode(["".join(parts) for parts in source.documents()])
    assert built.tokens.tolist() == [token for ids in whole for token in [*ids, 0]]
