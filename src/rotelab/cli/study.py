"""`rotelab study`"""

from importlib import import_module

from rotelab.cli.job import Job
from rotelab.report.result import Result
from rotelab.settings.commands import StudyConfig


def run(config: StudyConfig, job: Job) -> Result:
    return import_module(f"rotelab.cli.studies.{config.study}").run(config, job)
