"""The `outcome` keys: a user's own outcome, measured beside those in `scoring.outcomes`."""

from dataclasses import dataclass, field
from typing import Any

from rotelab.errors import require
from rotelab.outcomes import Outcome
from rotelab.plugins import import_target


@dataclass
class OutcomeConfig:
    """What `rotelab.Outcome` takes."""

    _target_: str | None = None
    """A function such as my_package.my_function, from log-probabilities and targets to a value for each target."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Its keyword arguments."""
    name: str | None = None
    """Its column. None: the function's name."""
    direction: str | None = None
    """higher or lower: which way it moves when a sequence is memorised. None: as its name tells, or else higher."""

    def __post_init__(self) -> None:
        is_set = self.arguments or self.name or self.direction
        require(self._target_ or not is_set, "a custom outcome needs outcome._target_=, the function that gives it")
        self.plugged()  # A misspelt name is refused before any training.

    def plugged(self) -> list[Outcome]:
        """The outcome, if one is named."""
        if self._target_ is None:
            return []
        return [Outcome(import_target("outcome", self._target_, self.arguments), self.name, self.direction)]
