"""Chooses a faster precision for a whole panel, and only where it agrees with float32."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rotelab.data.sequences import Sequences
from rotelab.errors import NonFinite, require
from rotelab.outcomes import SCORER_VERSION
from rotelab.progress import progress
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.loader import CheckpointLoader
from rotelab.scoring.fingerprint import Fingerprint
from rotelab.settings.scoring import ScoringConfig
lazy from rotelab.scoring.backbone import Backbone
lazy from rotelab.scoring.linear import describe_device, native_precisions
lazy from rotelab.scoring.loading import device_for
lazy from rotelab.scoring.scores import score_batches

TOLERANCE_NATS = 0.001
PROBE_TOKENS = 1 << 15
FEWEST_PROBE_SEQUENCES = 8
IN_NATS = ["loglik", "entropy"]


@dataclass(frozen=True)
class Choice:
    """The precision that a panel is scored in."""

    precision: str
    errors: dict[str, float | None]  # Of each precision tried, in nats per token. None: not finite.


def earlier_choice(loader: CheckpointLoader, corpus: str, scoring: ScoringConfig) -> Choice | None:
    """Returns the choice under which this panel's scores were cached, if any. It vouches for no device."""
    if scoring.precision == "float32":
        return Choice("float32", {})
    stored = loader.cache.recall("precisions", ["choice", *_panel_key(loader, corpus, scoring)])
    return Choice(**stored) if stored else None


def choose_precision(loader: CheckpointLoader, sequences: Sequences, corpus: str, scoring: ScoringConfig) -> Choice:
    """Returns a precision that agrees with float32 on this job's device, at the first and last checkpoints.

    Each kind of device is probed once. A panel keeps its earlier choice wherever that agrees, so its jobs share scores.
    """
    if scoring.precision == "float32":
        return Choice("float32", {})
    device, panel = device_for(loader.accelerator), _panel_key(loader, corpus, scoring)
    names = native_precisions(device) if scoring.precision == "fast" else [scoring.precision]
    key = ["probe", *panel, describe_device(device), names]
    errors = dict(loader.cache.remember("precisions", key, lambda: _probe(loader, sequences, names, scoring)))
    passed = [name for name, error in errors.items() if error is not None and error <= TOLERANCE_NATS]
    if scoring.precision != "fast":
        error = errors[scoring.precision]
        require(
            passed,
            f"scoring.precision={scoring.precision} "
            + ("gives non-finite scores" if error is None else f"is off by up to {error:.4f} nats per token")
            + f", where {TOLERANCE_NATS} is allowed. Use scoring.precision=fast, which falls back to float32",
        )
    allowed = [*passed, "float32"]
    with loader.cache.lock("precisions", ["choice", *panel]):
        earlier = earlier_choice(loader, corpus, scoring)
        choice = Choice(earlier.precision if earlier and earlier.precision in allowed else allowed[0], errors)
        loader.cache.store("precisions", ["choice", *panel], asdict(choice))
    return choice


def _ends(loader: CheckpointLoader) -> list[Checkpoint]:
    return loader.checkpoints[:1] + loader.checkpoints[1:][-1:]


def _panel_key(loader: CheckpointLoader, corpus: str, scoring: ScoringConfig) -> list[Any]:
    return [SCORER_VERSION, [end.identity for end in _ends(loader)], corpus, scoring.precision]


def _probe(loader: CheckpointLoader, sequences: Sequences, names: list[str], scoring: ScoringConfig) -> list[Any]:
    """Each precision's name and its error, or None if it gives non-finite scores."""
    scored = np.flatnonzero(sequences.target_counts)
    require(len(scored), f"scoring.precision={scoring.precision} cannot be probed, since no sequence has a target")
    count = min(len(scored), max(FEWEST_PROBE_SEQUENCES, int(PROBE_TOKENS / sequences.lengths[scored].mean())))
    sample = sequences.take(scored[np.linspace(0, len(scored) - 1, count).astype(int)])
    errors = dict.fromkeys(names, 0.0)

    def nats(model: Any, precision: str) -> np.ndarray:
        values = np.empty((count, len(IN_NATS)))
        for batch, means in score_batches(Backbone(model, precision), sample, scoring.batch_size, IN_NATS):
            values[batch] = means
        advance(1)
        return values

    def compare(checkpoint: Checkpoint, fingerprint: Fingerprint, model: Any) -> None:
        exact = nats(model, "float32")
        for name in names:
            try:
                difference = nats(model, name) - exact
                # Two standard errors are added, so that a lucky probe does not pass.
                bound = np.abs(difference.mean(axis=0)) + 2 * difference.std(axis=0) / np.sqrt(max(count - 1, 1))
                errors[name] = max(errors[name], float(bound.max()))
            except NonFinite:
                errors[name] = np.inf

    with progress("Probing precisions", len(_ends(loader)) * (len(names) + 1)) as advance:
        loader.visit(_ends(loader) if names else [], lambda *_: True, compare)
    return [[name, error if np.isfinite(error) else None] for name, error in errors.items()]
