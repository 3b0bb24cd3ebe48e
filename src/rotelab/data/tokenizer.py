"""A tokenizer as rotelab keeps it: a folder that transformers can load too."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from rotelab.storage.cache import digest, read_json, write_json

END = "<|endoftext|>"
CUT_CHARACTER = "\ufffd"  # What some of a character's bytes decode as.


@dataclass(frozen=True)
class Tokenizer:
    """Turns text into ids and back.

    Attributes:
        backend: The vocabulary and its rules.
        end_token: Separates documents.
        start_ids: What the tokenizer puts before every text, such as BOS.
        closing_ids: What it puts after every text, apart from a final end token.
        reads_special: Whether a special token's name in a text is that token, as it is for transformers.
            For a tokenizer that rotelab trains, it is only text.
    """

    backend: tokenizers.Tokenizer
    end_token: str | None
    start_ids: tuple[int, ...] = ()
    closing_ids: tuple[int, ...] = ()
    reads_special: bool = False

    def __post_init__(self) -> None:
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = not self.reads_special

    @classmethod
    def train(cls, texts: Iterable[str], vocabulary: int) -> Tokenizer:
        """Trains a byte-level BPE with this many tokens."""
        backend = tokenizers.Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=vocabulary,
            special_tokens=[END],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        backend.train_from_iterator(texts, trainer)
        return cls(backend, END)

    @classmethod
    def from_transformers(cls, tokenizer: Any) -> Tokenizer:
        """Copies a transformers tokenizer, and finds what it adds around a text by giving it one."""
        probe = tokenizer("a")
        ids, is_text = probe["input_ids"], [part is not None for part in probe.sequence_ids()]
        first = is_text.index(True) if any(is_text) else int(ids[:1] == [tokenizer.bos_token_id])
        start, closing = ids[:first], ids[first + sum(is_text) :]
        backend = _parse(tokenizer.backend_tokenizer.to_str())
        end_token = tokenizer.eos_token or tokenizer.sep_token
        if end_token and closing[-1:] == [backend.token_to_id(end_token)]:
            closing = closing[:-1]
        return cls(backend, end_token, tuple(start), tuple(closing), not tokenizer.split_special_tokens)

    @classmethod
    def load(cls, folder: Path) -> Tokenizer:
        """Reads what `save` wrote."""
        backend = _parse((folder / "tokenizer.json").read_text(encoding="utf-8"))
        config = read_json(folder / "tokenizer_config.json")
        start, closing, reads_special = config.get("rotelab", [(), (), False])
        return cls(backend, config["eos_token"], tuple(start), tuple(closing), reads_special)

    @staticmethod
    def is_saved_in(folder: Path) -> bool:
        """Says whether `save` wrote this folder's tokenizer. transformers writes more keys, and indents."""
        config, vocabulary = folder / "tokenizer_config.json", folder / "tokenizer.json"
        if not (config.is_file() and vocabulary.is_file()):
            return False
        keys = set(read_json(config)) - {"rotelab"}
        return keys == {"tokenizer_class", "eos_token"} and b"\n" not in vocabulary.read_bytes()

    def save(self, folder: Path) -> None:
        """Writes tokenizer.json and tokenizer_config.json."""
        self.backend.save(str(folder / "tokenizer.json"), pretty=False)
        config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": self.end_token}
        if self.start_ids or self.closing_ids or self.reads_special:
            config["rotelab"] = [self.start_ids, self.closing_ids, self.reads_special]
        write_json(folder / "tokenizer_config.json", config)

    @property
    def end_id(self) -> int | None:
        """The id of `end_token`."""
        return self.backend.token_to_id(self.end_token) if self.end_token else None

    @property
    def size(self) -> int:
        """One more than the highest id."""
        return max(self.backend.get_vocab().values()) + 1

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        """The names that are special tokens when a text holds them, with their ids."""
        added = self.backend.get_added_tokens_decoder() if self.reads_special else {}
        return {token.content: number for number, token in added.items() if token.special}

    @cached_property
    def can_be_cut(self) -> bool:
        """Whether a text may be tokenised in pieces.

        It may not with a Unigram that takes a text as one word, whose ties fall by the score of all before them.
        """
        if not isinstance(self.backend.model, models.Unigram):
            return True
        return self.backend.pre_tokenizer is not None and len(self.backend.pre_tokenizer.pre_tokenize_str("a b")) > 1

    @cached_property
    def digest(self) -> str:
        """Covers all that decides the ids of a text that holds none of `special_tokens`."""
        parts = json.loads(self.backend.to_str())
        added = [(token["id"], token["content"]) for token in parts["added_tokens"] if not token["special"]]
        around = [self.start_ids, self.closing_ids] if self.start_ids or self.closing_ids else []
        return digest([parts["model"], parts["normalizer"], parts["pre_tokenizer"], added, *around])

    def agrees_with(self, other: Tokenizer) -> bool:
        """Says whether an id means the same to both. One may have added tokens of its own."""
        smaller, larger = sorted((tokenizer.backend.get_vocab() for tokenizer in (self, other)), key=len)
        return smaller.items() <= larger.items()

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Returns the ids of each text alone, with nothing added before or after, as a search needs them."""
        return [encoded.ids for encoded in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the text of these ids, special tokens included."""
        return self.backend.decode([int(token) for token in ids], skip_special_tokens=False)

    def token_texts(self, ids: list[int]) -> Iterator[str]:
        """Yields the text that each token completes. A character that the ids cut, at either end, is left out."""
        lead = whole = shown = 0  # Tokens are decoded after the whole ones before them, which keeps their spaces.
        for stop in range(1, len(ids) + 1):
            decoded = self.decode(ids[lead:stop])
            text = decoded.rstrip(CUT_CHARACTER)
            yield text[shown:] if shown else text.lstrip(CUT_CHARACTER)
            shown = max(shown, len(text))
            if text == decoded:
                lead, whole = whole, stop
                shown = len(self.decode(ids[lead:stop]))

    def missing_start(self, ids: list[int]) -> list[int]:
        """Returns what must go before these ids: `start_ids`, unless they begin so already, as chat text may."""
        return [] if tuple(ids[: len(self.start_ids)]) == self.start_ids else list(self.start_ids)

    def has_start(self, windows: np.ndarray) -> np.ndarray:
        """Says, for each of [windows, length], whether it begins with `start_ids`."""
        return (windows[:, : len(self.start_ids)] == np.array(self.start_ids, np.int64)).all(axis=1)

    def with_start(self, windows: np.ndarray) -> np.ndarray:
        """Returns [windows, length] as prompts for a model that always saw `start_ids` first.

        These take the place of a window's first tokens. So a prompt has as many tokens, and its suffix
        the same place, wherever in a document the window lies.
        """
        started = np.array(windows)
        started[:, : len(self.start_ids)] = self.start_ids
        return started


def _parse(text: str) -> tokenizers.Tokenizer:
    """Reads a tokenizer's JSON. The library's own parser rounds a Unigram's scores, which breaks ties another way."""
    backend = tokenizers.Tokenizer.from_str(text)
    if isinstance(backend.model, models.Unigram):
        model = json.loads(text)["model"]
        backend.model = models.Unigram(list(map(tuple, model["vocab"])), model["unk_id"], model["byte_fallback"])
    return backend
