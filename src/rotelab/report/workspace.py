"""Lays out the standard view of a W&B project: charts of the keys that `tracking` logs."""

from typing import Any

from wandb_workspaces.reports import v2 as panels
from wandb_workspaces.workspaces import Section, Workspace

from rotelab.report.membership import NAMES as SCORES
from rotelab.stats.reading import QUANTITIES

SCALED = (*(f"{quantity}/effect" for quantity in QUANTITIES), "extractable/rate")
MEMORISATION_AXES = {"instantaneous": "cohort", "persistent": "lag", "residual": "cohort", "placebo": "lag"}


def standard_view(entity: str, project: str) -> Workspace:
    """Returns the view, ready to be saved."""
    sections = {
        "Memorisation": [
            panels.MediaBrowser(title="Profile", media_keys=["figures/profile"]),
            *(_line(f"memorisation/{name}", axis) for name, axis in MEMORISATION_AXES.items()),
            _table("diagnostics"),
        ],
        "Examples": [
            _bars("Sequences that are memorised, taken one by one", "examples/listed", "examples/final_listed"),
            _table("top_examples"),
            _table("groups"),
        ],
        "Membership": [
            panels.LinePlot(title="AUC by checkpoint", x="step", y=[f"membership/auc_{score}" for score in SCORES]),
            _bars("Members found at 1% false positives", *(f"membership/tpr_{score}" for score in SCORES)),
            _table("membership"),
        ],
        "Differences": [
            _bars("Run minus baseline", *(f"difference/{name}/difference" for name in (*QUANTITIES, "extractable"))),
            panels.MediaBrowser(title="Differences by cell", media_keys=["figures/difference-map"]),
            _table("differences"),
        ],
        "Extraction": [_line(f"extractable/by_{axis}", axis, log_x=True) for axis in ("duplicates", "context")],
        "Training": [
            _line("train/loss", "update"),
            _line("train/lr", "update"),
            _line("loglik/untrained", "checkpoint"),
        ],
        "Scaling": [_scatter(key, x) for x in ("parameters", "learning_rate") for key in SCALED],
    }
    opened = [Section(name=name, panels=charts, is_open=True) for name, charts in sections.items()]
    return Workspace(entity, project, name="rotelab", sections=opened)


def _line(key: str, axis: str, *, log_x: bool = False) -> Any:
    return panels.LinePlot(title=key, x=axis, y=[key], log_x=log_x)


def _bars(title: str, *keys: str) -> Any:
    return panels.BarPlot(title=title, metrics=list(keys))


def _scatter(key: str, x: str) -> Any:
    return panels.ScatterPlot(title=f"{key} by {x}", x=panels.SummaryMetric(x), y=panels.SummaryMetric(key), log_x=True)


def _table(name: str) -> Any:
    return panels.WeavePanelSummaryTable(table_name=f"tables/{name}")
