"""`rotelab estimate`"""

from pathlib import Path

from rotelab.cli.job import Job
from rotelab.profiling.analysis import analyse_panel
from rotelab.profiling.panel_files import read_panel
from rotelab.report.profile import describe_panel
from rotelab.report.result import Result
from rotelab.settings.commands import EstimateConfig


def run(config: EstimateConfig, job: Job) -> Result:
    """Estimates the profile of a panel in a file."""
    path = Path(str(config.panel)).expanduser()
    panel = read_panel(path, config.estimator, vars(config.columns), config.last_step)
    # The panel is kept as it was understood, for `compare` and for the record.
    return describe_panel(analyse_panel(panel.table, panel.estimator)) + Result(
        notes=list(panel.notes),
        tables={"panel": panel.table},
        provenance={"panel": {"path": str(path), "digest": job.cache.content_digest(path)}},
        inputs=[("panel", path)],
    )
