"""Measure what language models memorise.

Names are imported on first use, so that `rotelab.estimate` does not pay for torch.
"""

from rotelab.errors import InputError
lazy from rotelab.api.comparison import compare
lazy from rotelab.api.extraction import extract
lazy from rotelab.api.profiles import profile, validate
lazy from rotelab.api.scan import scan
lazy from rotelab.api.sources import make_run, open_run
lazy from rotelab.indexing.suffix_index import SuffixIndex
lazy from rotelab.outcomes import Outcome
lazy from rotelab.report.profile_figures import plot
lazy from rotelab.report.result import Result, load
lazy from rotelab.runs.run import TrainingRun
lazy from rotelab.runs.toy import train
lazy from rotelab.scoring.greedy import extractable
lazy from rotelab.scoring.scores import score
lazy from rotelab.stats.estimate import estimate
lazy from rotelab.training.hold_out import hold_out
lazy from rotelab.training.lightning_recorder import LightningRecorder
lazy from rotelab.training.trainer_recorder import TrainerRecorder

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
