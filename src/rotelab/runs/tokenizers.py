"""Anybody's tokenizer, converted once by transformers and then read without it."""

from pathlib import Path
from typing import Any

from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import InputError, require
from rotelab.runs.checkpoints import is_folder
from rotelab.storage.cache import Cache
from rotelab.storage.hub import hub_errors

FILES = ("tokenizer*", "vocab.*", "merges.txt", "*.model", "special_tokens_map.json", "added_tokens.json")


def has_tokenizer(folder: Path) -> bool:
    return any(path for pattern in FILES for path in folder.glob(pattern))


def pretrained_tokenizer(path: str, cache: Cache) -> Tokenizer:
    content: Any
    if is_folder(path):
        folder = Path(path).expanduser()
        path, commit = str(folder), None
        require(has_tokenizer(folder), f"{path} holds no tokenizer: name one with corpus.tokenizer=")
        content = {file.name: cache.content_digest(file) for pattern in FILES for file in folder.glob(pattern)}
    else:
        from huggingface_hub import model_info

        with hub_errors(f"the tokenizer {path}"):
            content = commit = model_info(path).sha

    def convert(folder: Path) -> None:
        from transformers import AutoTokenizer

        from rotelab.scoring.loading import quieten_transformers

        quieten_transformers()
        try:
            loaded = AutoTokenizer.from_pretrained(path, revision=commit, trust_remote_code=False)
            tokenizer = Tokenizer(loaded.backend_tokenizer, loaded.eos_token or loaded.sep_token)
        except Exception as error:  # Each tokenizer format fails in its own way.
            raise InputError(f"the tokenizer {path} cannot be loaded: {' '.join(str(error).split())[:300]}") from error
        # With no tokenizer files, transformers makes an empty one and says nothing.
        require(tokenizer.size > len(loaded.all_special_tokens) + 8, f"{path} holds no tokenizer")
        tokenizer.save(folder)

    return Tokenizer.load(cache.folder("tokenizers", content, convert))
