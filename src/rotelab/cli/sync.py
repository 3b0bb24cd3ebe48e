"""`rotelab sync`"""

from dataclasses import replace

from rotelab.report.tracking import SENT, tracking
from rotelab.settings.commands import SyncConfig
from rotelab.settings.tracker import TrackerConfig
from rotelab.storage.finished import find_folders, open_runs


def run(config: SyncConfig) -> None:
    """Logs each folder anew. `wandb sync` looks for artifacts where they were made, and omits those that moved."""
    runs, notes = open_runs(find_folders(str(config.runs)))
    for each in runs:
        assert each.folder
        mark = each.folder / SENT
        if mark.exists():
            notes.append(f"{each.folder} was sent before, as {mark.read_text(encoding='utf-8')}.")
            continue
        given = {key: value for key, value in vars(config.tracker).items() if value != getattr(TrackerConfig(), key)}
        tracker = replace(TrackerConfig(**each.config["tracker"] | given), mode="online")
        with tracking(tracker, each.command, each.config, each.folder, required=True) as tracked:
            if "training" in each.summary["tables"]:
                for update in each.table("training").itertuples(index=False):
                    tracked.log_update(*update)
            tracked.log_folder(each.folder)
        print(f"{each.folder}: {mark.read_text(encoding='utf-8')}")
    print(*(f"Note: {note}\n" for note in notes), sep="", end="")
