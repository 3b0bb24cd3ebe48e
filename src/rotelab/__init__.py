"""Measure what language models memorise.

Names are imported on first use, so that `rotelab.estimate` does not pay for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rotelab.errors import InputError

if TYPE_CHECKING:
    from rotelab.api.comparison import compare
    from rotelab.api.extraction import extract
    from rotelab.api.profiles import profile, validate
    from rotelab.api.scan import scan
    from rotelab.api.sources import make_run, open_run
    from rotelab.indexing.suffix_index import SuffixIndex
    from rotelab.outcomes import Outcome
    from rotelab.report.profile_figures import plot
    from rotelab.report.result import Result, load
    from rotelab.runs.run import TrainingRun
    from rotelab.runs.toy import train
    from rotelab.scoring.greedy import extractable
    from rotelab.scoring.scores import score
    from rotelab.stats.estimate import estimate
    from rotelab.training.hold_out import hold_out
    from rotelab.training.lightning_recorder import LightningRecorder
    from rotelab.training.trainer_recorder import TrainerRecorder

__all__ = [
    "InputError",
    "LightningRecorder",
    "Outcome",
    "Result",
    "SuffixIndex",
    "TrainerRecorder",
    "TrainingRun",
    "compare",
    "estimate",
    "extract",
    "extractable",
    "hold_out",
    "load",
    "make_run",
    "open_run",
    "plot",
    "profile",
    "scan",
    "score",
    "train",
    "validate",
]

_HOMES = {
    "LightningRecorder": "training.lightning_recorder",
    "Outcome": "outcomes",
    "Result": "report.result",
    "SuffixIndex": "indexing.suffix_index",
    "TrainerRecorder": "training.trainer_recorder",
    "TrainingRun": "runs.run",
    "compare": "api.comparison",
    "estimate": "stats.estimate",
    "extract": "api.extraction",
    "extractable": "scoring.greedy",
    "hold_out": "training.hold_out",
    "load": "report.result",
    "make_run": "api.sources",
    "open_run": "api.sources",
    "plot": "report.profile_figures",
    "profile": "api.profiles",
    "scan": "api.scan",
    "score": "scoring.scores",
    "train": "runs.toy",
    "validate": "api.profiles",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rotelab' has no attribute {name!r}")
    return getattr(import_module(f"rotelab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
