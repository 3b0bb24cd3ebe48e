import json
import time

import numpy as np
import pytest
import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

from rotelab.api.corpora import open_texts
from rotelab.data import pieces
from rotelab.data.texts import Document, Texts
from rotelab.data.tokenized import tokenize_corpus
from rotelab.data.tokenizer import Tokenizer
from rotelab.data.validation_text import pack_like
from rotelab.extraction.retokenise import retokenise
from rotelab.indexing.blocks import text_blocks
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.runs.tokenizers import pretrained_tokenizer
from rotelab.settings.corpus import TextCorpusConfig
from rotelab.storage.cache import digest

WORDS = ["answer", "question", "river", "garden", "yellow", "window", "market", "silver", "2024", "the"]
RANDOM = np.random.default_rng(0)
LINES = [" ".join(RANDOM.choice(WORDS, 9)) for _ in range(400)]
SPECIAL = ["<s>", "</s>", "<|user|>", "<unk>"]
BOS, EOS, USER = 0, 1, 2


def as_texts(*documents):
    return Texts(digest(documents), lambda: (Document([text], "memory") for text in documents), None)


def make(kind="bytes", template="<s> $A", size=400, **options):
    """A transformers tokenizer in the style of one family."""
    from transformers import PreTrainedTokenizerFast

    backend = tokenizers.Tokenizer(models.BPE(unk_token="<unk>"))
    if kind == "bytes":
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    elif kind == "spanning":  # Llama 2's normaliser, with tokens that hold several words.
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    if kind == "squeezing":
        backend.normalizer = normalizers.Sequence([normalizers.Strip(), normalizers.Replace(Regex(r"\s+"), " ")])
    alphabet = [*pre_tokenizers.ByteLevel.alphabet(), "\n"]
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(LINES, trainer)
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", BOS), ("</s>", EOS)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", **options)


@pytest.mark.parametrize(
    ("template", "first", "last"),
    [("<s> $A", [BOS], [EOS]), ("<s> $A </s>", [BOS], [EOS]), ("$A </s>", [], [EOS]), ("</s> $A", [EOS], [])],
)
def test_a_document_has_what_the_tokenizer_adds_and_one_end_token(tmp_path, cache, template, first, last):
    (reference := make(template=template)).save_pretrained(tmp_path / "model")
    tokenizer = pretrained_tokenizer(str(tmp_path / "model"), cache)
    plain = reference(LINES[:3], add_special_tokens=False)["input_ids"]
    assert tokenizer.start_ids == tuple(first)
    built = tokenize_corpus(as_texts(*LINES[:3]), tokenizer, cache)
    assert built.tokens.tolist() == [token for ids in plain for token in first + ids + last]
    index = SuffixIndex.from_blocks(text_blocks(built), None)
    assert index.locate(first + plain[1]).tolist() == [[1, 0]]
    assert index.tokens == sum(len(first + ids) for ids in plain)


def test_add_bos_token_is_obeyed(tmp_path, cache):
    from transformers import AutoTokenizer

    make(template="$A").backend_tokenizer.model.save(str(tmp_path))
    config = {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True, "bos_token": "<s>", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    expected = AutoTokenizer.from_pretrained(tmp_path)(LINES[0])["input_ids"]
    built = tokenize_corpus(as_texts(LINES[0]), pretrained_tokenizer(str(tmp_path), cache), cache)
    assert (built.document(0).tolist(), expected[0]) == (expected, BOS)


def test_chat_text_keeps_its_special_tokens_and_gets_none_twice(cache):
    reference, chat = make(), "<s><|user|>the question</s>the answer</s>"
    expected = reference(chat, add_special_tokens=False)["input_ids"]
    built = tokenize_corpus(as_texts(chat, "the river", chat), Tokenizer.from_transformers(reference), cache)
    assert expected[:2] == [BOS, USER]
    assert built.tokens.tolist() == [*expected, *reference("the river")["input_ids"], EOS, *expected]
    assert SuffixIndex.from_blocks(text_blocks(built), None).locate(expected).tolist() == [[0, 0], [2, 0]]


def test_a_toys_own_tokenizer_still_reads_text_as_text_from_its_folder(tmp_path, cache):
    (trained := Tokenizer.train(LINES, 300)).save(tmp_path)
    ids = pretrained_tokenizer(str(tmp_path), cache).encode(["<|endoftext|>"])
    assert ids == trained.encode(["<|endoftext|>"])
    assert trained.end_id not in ids[0]


@pytest.mark.parametrize("kind", ["bytes", "marks", "spanning", "squeezing"])
@pytest.mark.parametrize("joint", ["\n", " ", "\n\n  ", "<|user|>", None])
def test_a_long_document_gets_the_ids_of_the_whole(cache, monkeypatch, kind, joint):
    monkeypatch.setattr(pieces, "PIECE", 1500)
    reference, text = make(kind), joint.join(LINES) if joint else "".join(LINES).replace(" ", "")
    tokenizer = Tokenizer.from_transformers(reference)
    assert tokenize_corpus(as_texts(text), tokenizer, cache).document(0).tolist() == reference(text)["input_ids"]
    assert (len(list(pieces.exact_pieces([text], tokenizer))) > 4) == bool(joint)


@pytest.mark.parametrize("split", [True, False])
def test_a_unigram_breaks_ties_as_the_original_does(tmp_path, cache, monkeypatch, split):
    from transformers import PreTrainedTokenizerFast

    monkeypatch.setattr(pieces, "PIECE", 1500)
    random = np.random.default_rng(0)
    tokens = ["<unk>", "▁", *(letter * count for letter in "abcdefghijklmnop" for count in (1, 3))]
    backend = tokenizers.Tokenizer(models.Unigram([(token, -5 - 4 * random.random()) for token in tokens], 0))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(split=split)
    reference = PreTrainedTokenizerFast(tokenizer_object=backend)
    reference.backend_tokenizer.model = backend.model
    text = " ".join(str(random.choice(tokens[2:])) * int(random.integers(4, 9)) for _ in range(1000))
    Tokenizer.from_transformers(reference).save(tmp_path)
    assert json.loads(Tokenizer.load(tmp_path).backend.to_str())["model"] == json.loads(backend.to_str())["model"]
    assert tokenize_corpus(as_texts(text), Tokenizer.load(tmp_path), cache).tokens.tolist() == backend.encode(text).ids


def test_a_bpe_is_trained_on_text_without_spaces_in_seconds(cache):
    dna, started = "".join(RANDOM.choice(list("ACGT"), 300_000)), time.process_time()
    built = tokenize_corpus(as_texts(dna), 1024, cache)
    assert time.process_time() - started < 5
    assert built.document(0).tolist() == built.tokenizer.encode([dna])[0]


def test_a_corpus_keeps_its_plain_key_only_while_plain_pieces_are_right(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 1500)

    def has_plain_key(text, tokenizer):
        texts = as_texts(text)
        encoding = tokenizer
        if not isinstance(tokenizer, int):
            parts = json.loads(tokenizer.backend_tokenizer.to_str())
            encoding = [digest([parts["model"], parts["normalizer"], parts["pre_tokenizer"], []]), EOS]
            tokenizer = Tokenizer.from_transformers(tokenizer)
        return tokenize_corpus(texts, tokenizer, cache).folder == cache.path(
            "corpora", [1, texts.digest, encoding, True]
        )

    long = "\n".join(LINES)
    assert has_plain_key(long + "<|endoftext|>", 300)
    assert has_plain_key(long, make(template="$A"))
    assert has_plain_key(LINES[0], make("marks", "$A </s>"))
    assert not has_plain_key(long, make("marks", "$A"))
    assert not has_plain_key(LINES[0], make())
    assert not has_plain_key("<|user|>", make(template="$A"))
    assert not has_plain_key("ACGT" * 2000, 300)

    (tmp_path / "a.tsv").write_text('id\ttext\n1\t"a ""b"""\n')
    (tmp_path / "b.tsv").write_text('id\ttext\n1\t"a\n2\tb"\n')
    (tmp_path / "c.ndjson").write_text('{"text": "a"}')
    for name, is_kept in {"a.tsv": True, "b.tsv": False, "c.ndjson": False}.items():
        plain = digest([[[name[2:], cache.content_digest(tmp_path / name)]], "text", None])
        assert (open_texts(TextCorpusConfig("files", str(tmp_path / name)), cache).digest == plain) == is_kept


@pytest.mark.parametrize(("first", "inside"), [(9, []), (9, [EOS]), (9, [EOS, BOS]), (BOS, []), (BOS, [EOS, BOS])])
def test_validation_text_is_packed_like_the_trained_sequences(cache, first, inside):
    trained = np.full((3, 16), 9)
    trained[:, 0], trained[1, 5 : 5 + len(inside)] = first, inside
    source = pack_like(trained, as_texts(*LINES[:20]), Tokenizer.from_transformers(make()), cache)
    packed = source.take(np.arange(source.shape[0])).array
    assert packed.shape[1] == 16
    assert (packed[:, 0] == BOS).all() == (first == BOS)
    assert {BOS, EOS} & set(packed[:, 1:].ravel().tolist()) == set(inside)


@pytest.mark.parametrize("our_kind", ["bytes", "marks"])
@pytest.mark.parametrize("their_kind", ["bytes", "marks"])
def test_a_control_gets_its_own_bos_and_only_tokens_of_the_whole_text(our_kind, their_kind):
    ours, reference = Tokenizer.from_transformers(make(our_kind, "</s> $A", size=262)), make(their_kind)
    theirs = Tokenizer.from_transformers(reference)
    text = " ".join(LINES[:2])
    document, whole = [EOS, *ours.encode([text])[0]], reference(text)["input_ids"][1:]
    windows = np.lib.stride_tricks.sliding_window_view(document, 50)[[0, *range(2, 40)]]  # 1 opens the text unmarked.
    sequences, spans = retokenise(windows, [20, 30], 20, ours, theirs, at_start=False)
    runs = {tuple(whole[start:stop]) for start in range(len(whole)) for stop in range(start, len(whole))}
    for window, ids, (short, long) in zip(windows, sequences.tolist(), spans, strict=True):
        assert ids[0] == BOS
        assert tuple(ids[1 : long[1]]) in runs
        assert ours.decode(window[28:36]).strip() in theirs.decode(ids[slice(*short)])
        assert theirs.decode(ids[slice(*long)]).strip() in ours.decode(window[30:])
    assert sequences[0, 1 : spans[0, 1, 1]].tolist() == whole[: spans[0, 1, 1] - 1]


def test_an_excerpt_shows_no_part_of_a_character():
    text = "a 😀😀 漢字😀😁😀😁😀😁 b"
    straddling = Tokenizer.train(["😀😁😀😁 字😀"] * 9, 263)
    for tokenizer in (Tokenizer.train(["plain"], 257), straddling):
        encoded = tokenizer.backend.encode(text)
        for start in range(len(encoded.ids)):
            for stop in range(start + 1, len(encoded.ids) + 1):
                outside = encoded.offsets[:start] + encoded.offsets[stop:]
                whole = [letter for at, letter in enumerate(text) if not any(a <= at < b for a, b in outside)]
                assert "".join(tokenizer.token_texts(encoded.ids[start:stop])) == "".join(whole)
