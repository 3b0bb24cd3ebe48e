"""Scanning: which of some documents a model gives back, and where."""

from pathlib import Path
from typing import Any

from rotelab.api.calls import prepared_run, settings_record
from rotelab.api.sources import default_run
from rotelab.errors import require
from rotelab.extraction.scan import scan_run
from rotelab.report.result import Result
from rotelab.report.scan import describe_scan
from rotelab.runs.run import TrainingRun
from rotelab.settings.presets import group_settings
from rotelab.settings.scan import ScanSettings


def scan(
    model: TrainingRun | str | Path | dict[str, Any],
    corpus: str | Path | dict[str, Any] | None = None,
    cache: str | Path | None = None,
    *,
    scoring: Any = None,
    **settings: Any,
) -> Result:
    """Finds every span of some documents that a model gives back word for word, as `rotelab scan` does.

    Args:
        model: A Hub id, a folder, or a dict of the `model` group's keys. Or a run from `rotelab.open_run` or
            `rotelab.make_run`, whose last checkpoint scans its own documents or sequences.
        corpus: A file, folder or glob of documents, or a dict of the `corpus` group's keys. A run takes none.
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
        require(corpus is None, "a run brings its own corpus: to scan other documents, give the model's folder")
        run = prepared_run("scan", model, cache, None)
    else:
        run = default_run("scan", {"steps": "final"} | _keys("model", model), _keys("corpus", corpus), cache=cache)
    return describe_scan(scan_run(run, config), config.shown) + settings_record("scan", run, **vars(config))


def _keys(group: str, given: Any) -> dict[str, Any]:
    require(isinstance(given, str | Path | dict), f"scan's {group} is a path or a dict of keys, not {given!r:.40}")
    keys = given if isinstance(given, dict) else {"path": given}
    return {key: str(value) if isinstance(value, Path) else value for key, value in keys.items()}
