"""Checks that checkpoints are what their names say. A wrong one would look like memorisation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rotelab.errors import InputError
from rotelab.runs.checkpoints import Checkpoint, LocalCheckpoint
from rotelab.runs.steps import how_to_skip
from rotelab.scoring.fingerprint import Fingerprint

SETBACK_NATS = 0.1
SHAPE_KEYS = (
    *("model_type", "hidden_size", "n_embd", "num_hidden_layers", "n_layer", "num_attention_heads", "n_head"),
    *("hidden_act", "activation_function", "use_parallel_residual"),
)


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
    for message, steps in weight_faults(series):
        raise InputError(f"{message}. {how_to_skip(steps)}")


def weight_faults(series: Audited) -> Iterator[tuple[str, list[int | None]]]:
    """Yields each fault that the weights alone show, with the steps that must be left out for it."""
    copies, faulty = defaultdict(list), set()
    for place, (_, fingerprint) in enumerate(series):
        for values in {fingerprint.values, *fingerprint.rounded}:
            copies[values].append(place)
    for values in dict.fromkeys(fingerprint.values for _, fingerprint in series):
        places = copies[values]
        twins = [series[place][0] for place in places]
        # A warm-up from zero, such as Pythia's, makes no change with its first optimizer step.
        if len(twins) > 1 and [twin.step for twin in twins] != [0, 1] and tuple(places) not in faulty:
            faulty.add(tuple(places))
            is_exact = all(series[place][1].values == values for place in places)
            same = "the same weights" if is_exact else "the same weights but for half precision"
            message = f"{_names(twins)} hold {same}, so they cannot all be what they are named"
            yield message, [twin.step for twin in twins[:-1]]
    for (tensor, _), places in _sharing(series).items():
        if places[-1] - places[0] >= len(places) and tuple(places) not in faulty:
            faulty.add(tuple(places))
            sharers = [series[place][0] for place in places]
            message = f"{_names(sharers)} share the tensor {tensor}, but checkpoints between them do not"
            yield f"{message}: a file comes from another step", [sharer.step for sharer in sharers[:-1]]


def audit_scores(series: Audited, mean_loglik: Mapping[int | None, float]) -> list[str]:
    """Refuses a checkpoint that shares a tensor with a neighbour and scores worse for it. Returns notes on the rest."""
    for tensor, places in _shared_by_some(series):
        for place in places:
            near = [mean_loglik.get(checkpoint.step) for checkpoint, _ in series[max(place - 1, 0) : place + 2]]
            known = [value for value in near if value is not None]
            if len(known) == 3 and known[1] < min(known[0], known[2]) - SETBACK_NATS:
                suspect, sharers = series[place][0], [series[other][0] for other in places]
                raise InputError(
                    f"{_names(sharers)} share the tensor {tensor}, and {suspect.name} scores worse than the "
                    f"checkpoints on both sides: a file comes from another step. {how_to_skip([suspect.step])}"
                )
    return unchanged_tensors(series)


def unchanged_tensors(series: Audited) -> list[str]:
    """Returns a note on each stretch of neighbours that share a tensor."""
    tensors: dict[str, str] = {}
    for tensor, places in _shared_by_some(series):
        tensors.setdefault(f"{series[places[0]][0].name} to {series[places[-1]][0].name}", tensor)
    return [
        f"The tensor {tensor} does not change from {span}. If it was not frozen, a file comes from another step."
        for span, tensor in tensors.items()
    ]


def _shared_by_some(series: Audited) -> Iterator[tuple[str, list[int]]]:
    for (tensor, _), places in _sharing(series).items():
        if len(places) not in (1, len(series)) and [series[place][0].step for place in places] != [0, 1]:
            yield tensor, places


def _sharing(series: Audited) -> dict[tuple[str, str], list[int]]:
    places = defaultdict(list)
    for place, (_, fingerprint) in enumerate(series):
        for tensor in fingerprint.tensors.items():
            places[tensor].append(place)
    return places


def _names(checkpoints: Sequence[Checkpoint]) -> str:
    return f"{', '.join(checkpoint.name for checkpoint in checkpoints[:-1])} and {checkpoints[-1].name}"
