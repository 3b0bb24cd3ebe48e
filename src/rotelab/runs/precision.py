"""Chooses a faster precision for a whole panel, and only where it agrees with float32."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rotelab.errors import NonFinite, require
from rotelab.progress import progress
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.loader import CheckpointLoader
from rotelab.scoring.fingerprint import Fingerprint
from rotelab.scoring.outcomes import OUTCOMES, SCORER_VERSION
from rotelab.settings.scoring import ScoringConfig

TOLERANCE_NATS = 0.001
PROBE_TOKENS = 1 << 15
FEWEST_PROBE_ROWS = 8
IN_NATS = [OUTCOMES.index("loglik"), OUTCOMES.index("entropy")]


@dataclass(frozen=True)
class Choice:
    precision: str
    errors: dict[str, float | None]  # Of each precision tried, in nats a token. None: not finite.


def choose_precision(series: CheckpointLoader, rows: np.ndarray, corpus: str, scoring: ScoringConfig) -> Choice:
    """Probes the first and last checkpoints.

    The choice is cached without the device or the sample, so every job of a panel makes the same one.
    """
    if scoring.precision == "float32":
        return Choice("float32", {})
    ends = list({id(end): end for end in (series.checkpoints[0], series.checkpoints[-1])}.values())
    key = [SCORER_VERSION, [end.identity for end in ends], corpus, scoring.precision]
    probes = series.cache.remember("precisions", key, lambda: _probe(series, ends, rows, scoring))
    errors = dict(probes)
    passed = [name for name, error in errors.items() if error is not None and error <= TOLERANCE_NATS]
    if scoring.precision != "fast":
        error = errors[scoring.precision]
        require(
            passed,
            f"scoring.precision={scoring.precision} "
            + ("gives non-finite scores" if error is None else f"is off by up to {error:.4f} nats a token")
            + f", where {TOLERANCE_NATS} is allowed. Use scoring.precision=fast, which falls back to float32",
        )
    return Choice(passed[0] if passed else "float32", errors)


def _probe(series: CheckpointLoader, ends: list[Checkpoint], rows: np.ndarray, scoring: ScoringConfig) -> list[Any]:
    from rotelab.scoring.backbone import Backbone
    from rotelab.scoring.linear import native_precisions
    from rotelab.scoring.loading import device_for
    from rotelab.scoring.scores import score_batches

    count = min(len(rows), max(FEWEST_PROBE_ROWS, PROBE_TOKENS // rows.shape[1]))
    rows = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
    names = native_precisions(device_for(series.accelerator)) if scoring.precision == "fast" else [scoring.precision]
    errors = dict.fromkeys(names, 0.0)

    def nats(model: Any, precision: str) -> np.ndarray:
        batches = score_batches(Backbone(model, precision), rows, scoring.batch_size)
        scores = np.concatenate([values[:, IN_NATS] for _, values in batches])
        advance(1)
        return scores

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

    with progress("Probing precisions", len(ends) * (len(names) + 1)) as advance:
        series.visit(ends if names else [], lambda *_: True, compare)
    return [[name, error if np.isfinite(error) else None] for name, error in errors.items()]
