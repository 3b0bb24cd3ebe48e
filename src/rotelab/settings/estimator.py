"""The `estimator` group, whose keys are the keyword arguments of `rotelab.estimate`."""

from dataclasses import dataclass
from typing import Any

from rotelab.errors import require, require_at_least, require_choice

MAX_DRAWS = 100_000


@dataclass
class EstimatorConfig:
    outcome: Any = None
    """A column or a list of them. None: each of loglik, accuracy, rank and entropy that the panel has."""
    method: str = "did"
    """did (difference in differences), diff (difference in means) or efficient (Roth and Sant'Anna)."""
    control: str = "auto"
    """never_treated or not_yet_treated. auto: the first if the panel has never-trained rows."""
    base_period: str = "varying"
    """What a placebo is measured from: the step before it (varying) or the cohort's base (universal)."""
    cluster: str | None = "auto"
    """The column whose rows share shocks, or none. auto: batch, if the panel has it."""
    inference: str = "calibrated"
    """calibrated, or did for the conventions of R's did package."""
    draws: int = 1000
    """Bootstrap draws for the simultaneous band. 0: no band."""
    seed: int = 0
    """Seeds the draws."""

    def __post_init__(self) -> None:
        require_choice("method", self.method, ("did", "diff", "efficient"))
        require_choice("control", self.control, ("auto", "never_treated", "not_yet_treated"))
        require_choice("base_period", self.base_period, ("varying", "universal"))
        require_choice("inference", self.inference, ("calibrated", "did"))
        require(
            self.draws == 0 or 20 <= self.draws <= MAX_DRAWS,
            f"draws must be 0 (no band) or from 20 to {MAX_DRAWS:,}, not {self.draws}",
        )
        if self.method == "efficient":
            require(self.control != "never_treated", "efficient needs not-yet-treated controls: leave control=auto")
            require(self.inference == "calibrated", "R's did has no efficient estimator: leave inference=calibrated")
        require(
            self.method != "diff" or self.base_period == "varying",
            "diff has no base period: leave base_period as it is",
        )
        require_at_least("seed", self.seed, 0)
