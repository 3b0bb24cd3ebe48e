"""Measure what language models memorise.

Names are imported on first use, so that `rotelab.estimate` does not pay for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rotelab.errors import InputError

if TYPE_CHECKING:
    from rotelab.indexing.suffix_index import SuffixIndex
    from rotelab.report.profile_figures import plot
    from rotelab.scoring.greedy import extractable
    from rotelab.scoring.scores import score
    from rotelab.stats.estimate import estimate

__all__ = ["InputError", "SuffixIndex", "estimate", "extractable", "plot", "score"]

_HOMES = {
    "SuffixIndex": "indexing.suffix_index",
    "estimate": "stats.estimate",
    "extractable": "scoring.greedy",
    "plot": "report.profile_figures",
    "score": "scoring.scores",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rotelab' has no attribute {name!r}")
    return getattr(import_module(f"rotelab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
