"""Scanning: which of some documents a model gives back, and where."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rotelab.api.calls import prepared_run, settings_record
from rotelab.api.corpora import open_texts
from rotelab.api.sources import default_run
from rotelab.data.texts import Document, Texts
from rotelab.data.tokenized import tokenize_corpus
from rotelab.errors import InputError, require
from rotelab.extraction.scan import scan_run
from rotelab.report.result import Result
from rotelab.report.scan import describe_scan
from rotelab.runs.run import TrainingRun
from rotelab.runs.saved import saved_model
from rotelab.runs.steps import FINAL
from rotelab.settings.corpus import TextCorpusConfig
from rotelab.settings.presets import group_settings
from rotelab.settings.scan import ScanSettings
from rotelab.storage.cache import Cache, digest


def scan(
    model: TrainingRun | str | Path | dict[str, Any],
    corpus: str | Path | dict[str, Any] | list[str] | None = None,
    cache: str | Path | None = None,
    *,
    scoring: Any = None,
    **settings: Any,
) -> Result:
    """Finds every span of some documents that a model gives back word for word, as `rotelab scan` does.

    Args:
        model: A Hub id, a folder, or a dict of the `model` group's keys. Or a run from `rotelab.open_run` or
            `rotelab.make_run`, whose last checkpoint is used.
        corpus: A file, folder or glob of documents, a list of texts, or a dict of the `corpus` group's keys.
            None: the run's own documents or sequences.
        cache: The cache's folder. None: the user's, or the run's.
        scoring: A dict with `batch_size`.
        **settings: The command's `suffix`, `contexts`, `window`, `control`, `index` and `shown`.

    Returns:
        A result with `.documents`, `.spans` and `.findings`.

    Example:
        >>> rotelab.scan("EleutherAI/pythia-70m", "/usr/share/common-licenses", control="gpt2").documents
    """
    unknown = settings.keys() - vars(ScanSettings()).keys()
    require(not unknown, f"scan has no setting {', '.join(sorted(unknown))}")
    settings = {key: str(value) if isinstance(value, Path) else value for key, value in settings.items()}
    config = ScanSettings(scoring=group_settings("scan", "scoring", scoring), **settings)
    if isinstance(model, TrainingRun):
        run = prepared_run("scan", model, cache, None)
        run = run if corpus is None else _with_texts(run, corpus)
    elif isinstance(corpus, list) and isinstance(model, str | Path):
        run = _with_texts(saved_model(model, Cache.at(cache), FINAL), corpus)
    else:
        run = default_run("scan", {"steps": FINAL} | _keys("model", model), _keys("corpus", corpus), cache=cache)
    run = run.on_devices(config.scoring)
    return describe_scan(scan_run(run, config), config.shown) + settings_record("scan", run, **vars(config))


def _with_texts(run: TrainingRun, corpus: Any) -> TrainingRun:
    """The run with other documents than its own."""
    if run.tokenizer is None:
        raise InputError(f"{run.name} holds no tokenizer, so it cannot read text")
    if isinstance(corpus, list):
        require(all(isinstance(text, str) for text in corpus), "a list of documents must hold only strings")
        documents = [Document([text], "texts", number) for number, text in enumerate(corpus, 1)]
        texts, settings = Texts(digest(corpus), documents.__iter__, None), {"name": "texts"}
    else:
        config = group_settings("scan", "corpus", _keys("corpus", corpus))
        require(isinstance(config, TextCorpusConfig), "beside a run, the corpus must be text")
        texts, settings = open_texts(config, run.cache), asdict(config)
    text = tokenize_corpus(texts, run.tokenizer, run.cache)
    provenance = run.provenance | {"documents": text.folder.name}
    return replace(run, text=text, provenance=provenance, settings=run.settings | {"documents": settings})


def _keys(group: str, given: Any) -> dict[str, Any]:
    require(
        isinstance(given, str | Path | dict),
        f"scan's {group} is a path or a dict of keys, not a {type(given).__name__}",
    )
    keys = given if isinstance(given, dict) else {"path": given}
    return {key: str(value) if isinstance(value, Path) else value for key, value in keys.items()}
