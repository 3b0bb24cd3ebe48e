"""Names an outcome's effect in sentences and on axes."""

from rotelab.report import style

UNITS = {
    ("loglik", "higher"): "nats per token",
    ("loglik", "lower"): "fall in loss",  # As when `columns.loglik=` names a loss.
    ("entropy", "lower"): "fall in entropy, nats",
}


def unit_of(outcome: str, direction: str | None) -> str:
    """Returns what a positive number is, once it is turned so that up means more memorised."""
    change = {"higher": "gain", "lower": "fall"}.get(direction or "", "change")
    return UNITS.get((outcome, direction or ""), f"{change} in {outcome}")


def memorisation_label(outcome: str, direction: str | None) -> str:
    """Returns an axis label. Where the direction is unknown, it does not speak of memorisation."""
    return f"{'Memorisation' if direction else 'Effect of training'} ({style.literal(unit_of(outcome, direction))})"
