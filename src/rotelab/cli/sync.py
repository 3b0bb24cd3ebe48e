"""`rotelab sync`"""

from rotelab.report.server import send_folder
from rotelab.settings.commands import SyncConfig
from rotelab.storage.finished import find_folders, open_runs
from rotelab.terminal import say


def run(config: SyncConfig) -> None:
    """Logs each folder anew. `wandb sync` looks for artifacts where they were made, and omits those that moved."""
    runs, notes = open_runs(find_folders(str(config.runs)))
    for folder in filter(None, (finished.folder for finished in runs)):
        say(send_folder(folder, config.tracker))
    say(*(f"Note: {note}" for note in notes))
