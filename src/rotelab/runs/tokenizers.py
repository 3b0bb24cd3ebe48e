"""Anybody's tokenizer, converted once by transformers and then read without it."""

from fnmatch import fnmatch
from pathlib import Path

lazy from transformers import AutoTokenizer

from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import InputError, one_line, require
from rotelab.runs.checkpoints import is_folder
from rotelab.storage import hub
from rotelab.storage.cache import Cache
lazy from rotelab.scoring.loading import quieten_transformers

VERSION = 2  # Part of every converted tokenizer's key.
FILES = (
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "*.model",
    "tekken.json",
    "special_tokens_map.json",
    "added_tokens.json",
)


def has_tokenizer(folder: Path) -> bool:
    """Says whether a folder holds any of a tokenizer's files."""
    return any(path.is_file() for pattern in FILES for path in folder.glob(pattern))


def pretrained_tokenizer(path: str, cache: Cache) -> Tokenizer:
    """Returns the tokenizer of a folder or a Hub repository."""
    if is_folder(path):
        folder = Path(path).expanduser()
        require(has_tokenizer(folder), f"{path} holds no tokenizer: name one with corpus.tokenizer=")
        if Tokenizer.is_saved_in(folder):
            return Tokenizer.load(folder)
        files = [file for file in folder.iterdir() if file.is_file() and _is_needed(file.name)]
        content = {file.name: cache.content_digest(file) for file in files}
        return Tokenizer.load(
            cache.folder("tokenizers", [VERSION, content], lambda to: _convert(path, folder).save(to))
        )

    listing = hub.model_listing(path, "main", None, cache)
    names = sorted(filter(_is_needed, listing["files"]))
    require(names, f"{path} holds no tokenizer")

    def fetch(to: Path) -> None:
        files = [hub.download(path, name, listing["commit"], None) for name in names]
        _convert(path, files[0].parent).save(to)

    return Tokenizer.load(cache.folder("tokenizers", [VERSION, listing["commit"], names], fetch))


def _is_needed(name: str) -> bool:
    """Says whether transformers may read this file for a tokenizer. The model's config can choose its class."""
    return "/" not in name and any(fnmatch(name, pattern) for pattern in (*FILES, "config.json"))


def _convert(name: str, folder: Path) -> Tokenizer:
    try:
        with quieten_transformers():
            loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            tokenizer = Tokenizer.from_transformers(loaded)
    except Exception as error:  # Each tokenizer format fails in its own way.
        raise InputError(f"the tokenizer {name} cannot be loaded: {one_line(error)}") from error
    # With no tokenizer files, transformers makes an empty one and says nothing.
    require(tokenizer.size > len(loaded.all_special_tokens) + 8, f"{name} holds no tokenizer")
    return tokenizer
