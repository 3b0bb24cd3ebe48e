"""The `estimator` group, whose keys are the keyword arguments of `rotelab.estimate`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from rotelab.errors import require, require_at_least, require_choice
from rotelab.plugins import import_target, name_of

MAX_DRAWS = 100_000
METHODS = ("did", "adjusted", "diff", "efficient")
NGRAM_COVARIATES = ("unigram", "bigram", "trigram")


@dataclass
class EstimatorConfig:
    """How a panel becomes a profile."""

    outcome: Any = None
    """A column or a list of them. None: each built-in outcome that the panel has."""
    method: Any = "did"
    """did (difference in differences), adjusted (did with covariates), diff (difference in means), efficient (Roth
    and Sant'Anna), or in Python a function."""
    control: str = "auto"
    """never_treated or not_yet_treated. auto: the first if the panel has never-trained sequences."""
    base_period: str = "varying"
    """What a placebo is measured from: the step before it (varying) or the cohort's base (universal)."""
    cluster: str | None = "auto"
    """The column whose sequences share a batch effect, or none. auto: batch, if the panel has it."""
    inference: str = "calibrated"
    """calibrated, or did for the conventions of R's did package."""
    draws: int = 1000
    """Bootstrap draws for the simultaneous band. 0: no band."""
    seed: int = 0
    """Seeds the draws."""
    direction: Any = None
    """higher or lower, whichever means more memorised, or a mapping of them by outcome. None: as the name tells."""
    covariates: Any = None
    """For adjusted, a column or a list of them. None: the n-gram log-probabilities that `profile` adds."""

    def __post_init__(self) -> None:
        self._check_method()
        require_choice("control", self.control, ("auto", "never_treated", "not_yet_treated"))
        require_choice("base_period", self.base_period, ("varying", "universal"))
        require_choice("inference", self.inference, ("calibrated", "did"))
        require(
            self.draws == 0 or 20 <= self.draws <= MAX_DRAWS,
            f"draws must be 0 (no band) or from 20 to {MAX_DRAWS:,}, not {self.draws}",
        )
        require_at_least("seed", self.seed, 0)
        if isinstance(self.direction, Mapping):
            self.direction = dict(self.direction)
            for outcome, direction in self.direction.items():
                require_choice(f"the direction of {outcome}", direction, ("higher", "lower"))
        elif self.direction is not None:
            require_choice("direction", self.direction, ("higher", "lower"))
        if self.covariates is not None:
            require(self.method == "adjusted", "only adjusted uses covariates: choose it, or leave them unset")
            self.covariates = [self.covariates] if isinstance(self.covariates, str) else list(self.covariates)

        if self.method == "efficient":
            require(self.control != "never_treated", "efficient needs not-yet-treated controls: leave control=auto")
        require(
            self.inference == "calibrated" or self.method in ("did", "diff"),
            f"R's did has no {self.name} estimator: leave inference=calibrated",
        )
        require(
            self.base_period == "varying" or not (self.method == "diff" or self.is_custom),
            f"{self.name} has no base period: leave base_period as it is",
        )

    def _check_method(self) -> None:
        require(self.method != "custom", "a custom estimator needs its function: estimator=custom estimator._target_=")
        if not callable(self.method):
            require_choice("method", self.method, METHODS)

    @property
    def is_custom(self) -> bool:
        """Whether the method is a user's function."""
        return self.method not in METHODS

    @property
    def function(self) -> Callable[..., Any]:
        """A custom estimator's function."""
        return self.method

    @property
    def name(self) -> str:
        """The method's name, or its function's."""
        return name_of(self.method) if callable(self.method) else self.method

    def with_method(self, method: str, **changes: Any) -> EstimatorConfig:
        """Returns these options for a built-in method, without those that it cannot take."""
        options = {option.name: getattr(self, option.name) for option in fields(EstimatorConfig)}
        options["method"] = method
        if method != "adjusted":
            options["covariates"] = None
        if method in ("adjusted", "efficient"):
            options["inference"] = "calibrated"
        if method == "diff":
            options["base_period"] = "varying"
        return EstimatorConfig(**options | changes)


@dataclass
class CustomEstimatorConfig(EstimatorConfig):
    """A user's estimator, named in a config."""

    method: Any = "custom"
    _target_: str | None = None
    """A function such as my_package.my_function. It gets a long panel, and returns cohort, step, effect and se."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Its keyword arguments."""

    def _check_method(self) -> None:
        require_choice("with estimator=custom, method", self.method, ("custom",))
        import_target("estimator", self._target_, self.arguments)  # A misspelt name is refused before any training.

    @property
    def function(self) -> Callable[..., Any]:
        """The function that `_target_` names, with its arguments."""
        return import_target("estimator", self._target_, self.arguments)

    @property
    def name(self) -> str:
        """The function's name."""
        return name_of(self.function)
