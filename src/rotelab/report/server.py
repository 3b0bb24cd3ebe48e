"""What needs a W&B server: fetching a group's results, and saving a workspace."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rotelab.errors import InputError, require
from rotelab.report.tracking import quieten_wandb
from rotelab.settings.tracker import TrackerConfig

FETCHED = {"settings", "panel", "extraction"}
CURVES = {
    "Memorisation": {
        "memorisation/instantaneous": "cohort",
        "memorisation/persistent": "lag",
        "memorisation/residual": "cohort",
        "memorisation/placebo": "lag",
    },
    "Extraction": {"extractable/by_duplicates": "duplicates", "extractable/by_context": "context"},
    "Training": {"train/loss": "update", "train/lr": "update", "loglik/untrained": "checkpoint"},
}
SCALING = ("instantaneous/effect", "persistent/effect", "residual/effect", "extractable/rate")


@contextmanager
def _asking(wanted: str) -> Iterator[None]:
    quieten_wandb()
    import wandb

    try:
        yield
    except InputError:
        raise
    except (wandb.Error, ValueError) as error:
        raise InputError(f"W&B could not {wanted}: {' '.join(str(error).split())[:300]}") from error
    finally:
        if not wandb.run:
            wandb.teardown()


def fetch_group(tracker: TrackerConfig, group: str, folder: Path) -> list[Path]:
    """A folder for each of the group's runs, with as much as a comparison needs."""
    import wandb

    folders = []
    with _asking(f"give the group {group}"):
        project = f"{tracker.entity}/{tracker.project}" if tracker.entity else tracker.project
        for run in wandb.Api().runs(project, filters={"group": group}):
            folders.append(folder / Path(run.id).name)
            for artifact in run.logged_artifacts():
                if artifact.type in FETCHED:
                    artifact.download(str(folders[-1]))
    require(folders, f"the W&B project {tracker.project} has no runs in the group {group}")
    return folders


def save_workspace(tracker: TrackerConfig) -> str:
    """Returns its address."""
    import wandb
    from wandb_workspaces import workspaces
    from wandb_workspaces.reports import v2 as panels

    sections = [
        workspaces.Section(
            name=name,
            is_open=True,
            panels=[
                panels.LinePlot(title=key, x=axis, y=[key], log_x=name == "Extraction") for key, axis in keys.items()
            ],
        )
        for name, keys in CURVES.items()
    ]
    scaling = [
        panels.ScatterPlot(title=f"{key} by {x}", x=panels.SummaryMetric(x), y=panels.SummaryMetric(key), log_x=True)
        for x in ("parameters", "learning_rate")
        for key in SCALING
    ]
    sections.append(workspaces.Section(name="Scaling", is_open=True, panels=scaling))
    with _asking("save the workspace"):
        entity = tracker.entity or wandb.Api().default_entity
        return workspaces.Workspace(entity, tracker.project, name="rotelab", sections=sections).save().url
