"""What can be measured of a sequence. A job served from the cache reads this without importing torch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from rotelab.errors import InputError, require, require_choice
from rotelab.plugins import code_digest, name_of

SCORER_VERSION = 1  # Part of every cached score's key. Raise it when a score's meaning changes.
OUTCOMES = ["loglik", "accuracy", "rank", "entropy"]  # The default. They are computed and cached together.
MIN_K = 0.2  # The share of a sequence's targets that Min-K% and Min-K%++ average.
RESERVED = ("sequence", "step", "cohort", "batch", "position", "token", "validation")  # Other columns of the tables.


@dataclass(frozen=True)
class Outcome:
    """A user's own outcome: one value for each target token, which is averaged over a sequence's targets.

    Args:
        function: Takes `log_probs` of [positions, vocabulary] and `targets` of [positions], both tensors, and
            returns [positions] values. The positions come from any sequences, so it must treat each alone.
        name: Its column. By default, the function's name.
        direction: "higher" or "lower": which way it moves when a sequence is memorised. By default, as a name such
            as loss tells, or else higher.

    Example:
        def probability(log_probs, targets):
            return log_probs.gather(1, targets[:, None])[:, 0].exp()

        rotelab.score(model, tokens, outcomes=["loglik", Outcome(probability)])
    """

    function: Callable[[Any, Any], Any]
    name: str | None = None
    direction: str | None = None

    def __post_init__(self) -> None:
        require(callable(self.function), f"an outcome must be a built-in name or a function, not {self.function!r:.40}")
        require_choice("an outcome's direction", self.direction or "higher", ("higher", "lower"))
        object.__setattr__(self, "name", self.name or name_of(self.function))
        require(
            self.name not in (*BUILT_IN, *RESERVED),
            f"the name {self.name} is taken: choose another with Outcome(function, name=...)",
        )

    @property
    def key(self) -> list[str]:
        """What its cached values are filed under. It changes whenever the function or its arguments do."""
        return ["plug-in", code_digest(self.function)]

    def per_token(self, predictions: Any) -> Any:
        """Returns the function's value at each position."""
        try:
            return self.function(predictions.log_probs(), predictions.targets.clone())
        except Exception as error:  # It is the user's code.
            raise InputError(f"the outcome {self.name} failed: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class BuiltInOutcome:
    """An outcome that is read off `scoring.predictions.Predictions`. To add one, add it to `BUILT_IN`."""

    name: str
    direction: str
    per_token: Callable[[Any], Any]
    lowest_share: float | None = None  # A sequence's value is the mean of this share of its targets. None: of all.
    needs_variance: bool = False

    @property
    def key(self) -> list[str]:
        """What its cached values are filed under."""
        return ["built-in", self.name]


BUILT_IN = {
    outcome.name: outcome
    for outcome in (
        BuiltInOutcome("loglik", "higher", lambda predictions: predictions.loglik),
        BuiltInOutcome("accuracy", "higher", lambda predictions: predictions.correct),
        BuiltInOutcome("rank", "lower", lambda predictions: predictions.rank),
        BuiltInOutcome("entropy", "lower", lambda predictions: predictions.entropy),
        BuiltInOutcome("min_k", "higher", lambda predictions: predictions.loglik, MIN_K),
        BuiltInOutcome("min_k_pp", "higher", lambda predictions: predictions.z_scores(), MIN_K, needs_variance=True),
    )
}

AnyOutcome = Outcome | BuiltInOutcome
OutcomeLike = AnyOutcome | str | Callable[[Any, Any], Any]


def resolve_outcomes(outcomes: Iterable[OutcomeLike] | OutcomeLike | None) -> dict[str, AnyOutcome]:
    """Turns built-in names, `Outcome`s and bare functions into outcomes by name. None gives the default four."""
    given = OUTCOMES if outcomes is None else outcomes
    resolved: dict[str, AnyOutcome] = {}
    for item in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if isinstance(item, str):
            require_choice("an outcome", item, BUILT_IN)
            outcome: AnyOutcome = BUILT_IN[item]
        else:
            outcome = item if isinstance(item, AnyOutcome) else Outcome(item)
        require(
            resolved.setdefault(str(outcome.name), outcome) == outcome,
            f"two outcomes are named {outcome.name}: name them with Outcome(function, name=...)",
        )
    require(resolved, "at least one outcome is needed")
    return resolved
