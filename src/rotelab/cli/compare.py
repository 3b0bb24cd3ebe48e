"""`rotelab compare`: finds finished runs and compares them."""

from rotelab.cli.job import Job
from rotelab.comparison import compare_runs
from rotelab.report.comparison import describe_comparison
from rotelab.report.result import Result
from rotelab.settings.commands import CompareConfig
from rotelab.storage.finished import find_folders, open_runs


def run(config: CompareConfig, job: Job) -> Result:
    """Compares the runs in some folders, or in a W&B group."""
    if config.group:
        from rotelab.report.server import fetch_group

        folders = fetch_group(config.tracker, config.group, job.scratch)
    else:
        folders = [folder for folder in find_folders(str(config.runs)) if folder != job.folder.resolve()]
    runs, notes = open_runs(folders)
    comparison = compare_runs(runs, config.outcome, config.seeds.bootstrap, config.baseline)
    return Result(notes=notes) + describe_comparison(comparison)
