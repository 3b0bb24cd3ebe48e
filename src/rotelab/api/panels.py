"""Profiles from anybody's table of scores."""

from collections.abc import Mapping
from pathlib import Path

from rotelab.api.examples import examples_of_panel
from rotelab.profiling.analysis import analyse_panel
from rotelab.profiling.panel_files import read_panel
from rotelab.report.profile import describe_panel
from rotelab.report.result import Result
from rotelab.settings.estimator import EstimatorConfig
from rotelab.settings.examples import BreakdownConfig
from rotelab.storage.cache import Cache


def estimate_file(
    path: Path,
    estimator: EstimatorConfig,
    columns: Mapping[str, str | None],
    last_step: int | None,
    cache: Cache,
    examples: BreakdownConfig,
) -> Result:
    """Estimates the profile of a panel in a file, and keeps the panel as it was understood."""
    panel = read_panel(path, estimator, columns, last_step)
    analysis = analyse_panel(panel.table, panel.estimator)
    described = describe_panel(analysis) + examples_of_panel(panel.table, analysis.estimate, examples)
    return described + Result(
        notes=list(panel.notes),
        tables={"panel": panel.table},
        provenance={"panel": {"path": str(path), "digest": cache.content_digest(path)}},
        inputs=[("panel", path)],
    )
