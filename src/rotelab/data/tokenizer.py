"""A tokenizer as rotelab keeps it: a folder that transformers can load too."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from rotelab.storage.cache import digest, read_json, write_json

END = "<|endoftext|>"


@dataclass(frozen=True)
class Tokenizer:
    backend: tokenizers.Tokenizer
    end_token: str | None

    def __post_init__(self) -> None:
        # Text must be neither cut nor padded, and a special token's name inside it is only text.
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = True

    @classmethod
    def train(cls, texts: Iterable[str], vocabulary: int) -> "Tokenizer":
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
    def load(cls, folder: Path) -> "Tokenizer":
        backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        return cls(backend, read_json(folder / "tokenizer_config.json")["eos_token"])

    def save(self, folder: Path) -> None:
        self.backend.save(str(folder / "tokenizer.json"), pretty=False)
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": self.end_token}
        write_json(folder / "tokenizer_config.json", config)

    @property
    def end_id(self) -> int | None:
        return self.backend.token_to_id(self.end_token) if self.end_token else None

    @property
    def size(self) -> int:
        return max(self.backend.get_vocab().values()) + 1

    @property
    def digest(self) -> str:
        """Covers all that decides the ids of a text."""
        parts = json.loads(self.backend.to_str())
        added = [(token["id"], token["content"]) for token in parts["added_tokens"] if not token["special"]]
        return digest([parts["model"], parts["normalizer"], parts["pre_tokenizer"], added])

    def agrees_with(self, other: "Tokenizer") -> bool:
        """Whether an id means the same to both. One may have added tokens of its own."""
        smaller, larger = sorted((each.backend.get_vocab() for each in (self, other)), key=len)
        return smaller.items() <= larger.items()

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [encoded.ids for encoded in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, ids: Iterable[int]) -> str:
        return self.backend.decode([int(token) for token in ids], skip_special_tokens=False)
