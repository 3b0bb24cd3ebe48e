"""Text from a data set on the Hub, or from a local copy of one, streamed through `datasets`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import datasets

from rotelab.data.columns import batch_texts
from rotelab.errors import InputError, one_line, require
from rotelab.settings.corpus import HubCorpusConfig
from rotelab.storage import hub
from rotelab.storage.cache import Cache

VALIDATION_SPLITS = ("validation", "valid", "val", "dev")


def dataset_content(corpus: HubCorpusConfig, cache: Cache) -> str | dict[str, str]:
    """Returns the data set's commit, or the digests of a local copy's files."""
    folder = Path(str(corpus.path)).expanduser()
    if not folder.is_dir():
        return hub.dataset_listing(str(corpus.path), corpus.revision, cache)["commit"]
    files = sorted(path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder).as_posix(): cache.content_digest(path) for path in files}


def validation_split(corpus: HubCorpusConfig, commit: str | None, cache: Cache) -> str:
    """Returns the data set's only split, or else the one for validation.

    The names are those that can be loaded. A card's `dataset_info` may list others.
    """
    key = ["splits", corpus.path, corpus.subset, commit]
    splits = cache.remember("revisions", key, lambda: [str(name) for name in _stream(corpus, commit, None)])
    named = splits if len(splits) == 1 else [name for name in VALIDATION_SPLITS if name in splits]
    require(named, f"{corpus.path} has the splits {', '.join(splits)}: choose one with corpus.validation_split=")
    return named[0]


def dataset_texts(corpus: HubCorpusConfig, commit: str | None) -> Iterator[str]:
    """Yields the text of each record of a split."""

    def batches() -> Iterator[Any]:
        stream = _stream(corpus, commit, corpus.split).with_format("arrow").iter(256)
        while True:
            with _reading(str(corpus.path)):  # Left before each yield, since the caller may never come back.
                batch = next(stream, None)
            if batch is None:
                return
            yield batch

    return batch_texts(str(corpus.path), corpus.column, batches())


def _stream(corpus: HubCorpusConfig, commit: str | None, split: str | None) -> Any:
    path = str(Path(str(corpus.path)).expanduser())
    if commit:
        hub.require_online(f"the text of {path}")
    with _reading(path):
        return hub.patiently(
            lambda: datasets.load_dataset(path, corpus.subset, split=split, revision=commit, streaming=True)
        )


@contextmanager
def _reading(source: str) -> Iterator[None]:
    """Keeps `datasets` quiet for one call, and turns its failures into an error that names the source."""
    config, logger = datasets.config, datasets.logging.get_logger()
    counts, level, no_bars = config.HF_UPDATE_DOWNLOAD_COUNTS, logger.level, datasets.are_progress_bars_disabled()
    config.HF_UPDATE_DOWNLOAD_COUNTS = False  # Even a local load would call home.
    logger.setLevel(datasets.logging.CRITICAL)
    if not no_bars:
        datasets.disable_progress_bars()
    try:
        yield
    except Exception as error:  # `datasets` wraps every reader's own exceptions.
        cause = error.__cause__ or error
        advice = " Save it as UTF-8." if isinstance(cause, UnicodeError) else ""
        reason = one_line(cause) or "it is empty"
        raise InputError(f"{source} cannot be read: {reason}.{advice}") from error
    finally:
        config.HF_UPDATE_DOWNLOAD_COUNTS = counts
        logger.setLevel(level)
        if not no_bars:
            datasets.enable_progress_bars()
