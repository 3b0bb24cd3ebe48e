import csv
import gzip
import io
import json
import os

import numpy as np
import pandas as pd
import pytest
import zstandard

from rotelab import InputError
from rotelab.data import texts
from rotelab.data import tokenized as store
from rotelab.data.texts import open_texts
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


@pytest.mark.parametrize("whole_file_bytes", [1 << 22, 0])
def test_a_text_file_is_one_document_however_it_is_read(tmp_path, cache, monkeypatch, whole_file_bytes):
    monkeypatch.setattr(texts, "WHOLE_FILE_BYTES", whole_file_bytes)
    (tmp_path / "in" / "deep").mkdir(parents=True)
    (tmp_path / "in" / "a.txt").write_bytes("\ufefffirst\r\n\r\n  second\x0c\u2028.".encode())
    (tmp_path / "in" / "deep" / "b.txt.gz").write_bytes(gzip.compress(b"third\n"))
    expected = ["first\n\n  second\x0c\u2028.", "third\n"]
    assert documents(tmp_path / "in", cache) == documents(tmp_path / "in/**/*.txt*", cache) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text\nplain\nwith, an unquoted comma\n", "Expected 1 fields in line 3"),
        ("a.csv", b"id,body\n1,x\n", "no column named text"),
        ("a.jsonl", b'{"body": "x"}\n', "set corpus.column= to one of body"),
        ("a.jsonl", b'{"text": "x"}\n{"text": null}\n', "record 2 is not text"),
        ("a.jsonl", b'{"text": "x"}\n{"text": "y', "cannot be read"),
        ("a.txt", "café au lait".encode("cp1252"), "UTF-8"),
        ("a.txt", b"", "holds no text"),
    ],
)
def test_bad_files_are_refused(tmp_path, cache, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        tokenize_corpus(open_texts(TextCorpusConfig("files", str(tmp_path / name)), cache), 260, cache)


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
    monkeypatch.setattr(store, "PIECE", 3000)
    source = open_texts(TextCorpusConfig("stdlib", max_documents=3), cache)
    built = tokenize_corpus(source, 400, cache)
    whole = built.tokenizer.encode(["".join(parts) for parts in source.documents()])
    assert built.tokens.tolist() == [token for ids in whole for token in [*ids, 0]]
