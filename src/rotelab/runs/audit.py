"""Checks that checkpoints are what their names say. A wrong one would look like memorisation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rotelab.errors import InputError
from rotelab.runs.checkpoints import Checkpoint, LocalCheckpoint, how_to_skip
from rotelab.scoring.fingerprint import Fingerprint

SETBACK_NATS = 0.1
SHAPE_KEYS = ("model_type", "hidden_size", "n_embd", "num_hidden_layers", "n_layer", "num_attention_heads", "n_head")


Audited = Sequence[tuple[Checkpoint, Fingerprint]]  # In order of step.


def audit_shapes(checkpoints: Sequence[Checkpoint]) -> None:
    """Refuses a step 0 or a local checkpoint of another architecture than the last. A vocabulary may grow."""
    last = checkpoints[-1]
    others = [other for other in checkpoints[:-1] if isinstance(other, LocalCheckpoint) or other.name == "base"]
    expected = last.config() if others else {}
    for checkpoint in others:
        config = checkpoint.config()
        for key in SHAPE_KEYS:
            if key in config and key in expected and config[key] != expected[key]:
                raise InputError(
                    f"{checkpoint.name} has {key}={config[key]} and {last.name} has {expected[key]}, so they are not "
                    f"of one run. {how_to_skip([checkpoint.step])}"
                )


def audit_weights(series: Audited) -> None:
    """Refuses checkpoints that hold the same weights, or a tensor from a distant step."""
    copies = defaultdict(list)
    for checkpoint, fingerprint in series:
        copies[fingerprint.values].append(checkpoint)
    for twins in copies.values():
        # A warm-up from zero, such as Pythia's, makes no change with its first optimizer step.
        if len(twins) > 1 and [twin.step for twin in twins] != [0, 1]:
            raise InputError(
                f"{_names(twins)} hold the same weights, so they cannot all be what they are named. "
                + how_to_skip([twin.step for twin in twins[:-1]])
            )
    for (tensor, _), places in _sharing(series).items():
        if places[-1] - places[0] >= len(places):
            sharers = [series[place][0] for place in places]
            raise InputError(
                f"{_names(sharers)} share the tensor {tensor}, but checkpoints between them do not: "
                f"a file comes from another step. {how_to_skip([sharer.step for sharer in sharers[:-1]])}"
            )


def audit_scores(series: Audited, mean_loglik: Mapping[int | None, float]) -> list[str]:
    """Refuses a checkpoint that shares a tensor with a neighbour and scores worse for it. Returns notes on the rest."""
    notes: dict[str, str] = {}
    for (tensor, _), places in _sharing(series).items():
        sharers = [series[place][0] for place in places]
        if len(places) in (1, len(series)) or [sharer.step for sharer in sharers] == [0, 1]:
            continue
        for place in places:
            near = [mean_loglik.get(checkpoint.step) for checkpoint, _ in series[max(place - 1, 0) : place + 2]]
            known = [value for value in near if value is not None]
            if len(known) == 3 and known[1] < min(known[0], known[2]) - SETBACK_NATS:
                suspect = series[place][0]
                raise InputError(
                    f"{_names(sharers)} share the tensor {tensor}, and {suspect.name} scores worse than the "
                    f"checkpoints on both sides: a file comes from another step. {how_to_skip([suspect.step])}"
                )
        notes.setdefault(f"{sharers[0].name} to {sharers[-1].name}", tensor)
    return [
        f"The tensor {tensor} does not change from {span}. If it was not frozen, a file comes from another step."
        for span, tensor in notes.items()
    ]


def _sharing(series: Audited) -> dict[tuple[str, str], list[int]]:
    places = defaultdict(list)
    for place, (_, fingerprint) in enumerate(series):
        for tensor in fingerprint.tensors.items():
            places[tensor].append(place)
    return places


def _names(checkpoints: Sequence[Checkpoint]) -> str:
    return f"{', '.join(checkpoint.name for checkpoint in checkpoints[:-1])} and {checkpoints[-1].name}"
