"""Names an outcome's effect in sentences and on axes."""

UNITS = {
    ("loglik", "higher"): ("", "nats per token"),
    ("loglik", "lower"): ("fall in loss", ""),  # As when `columns.loglik=` names a loss.
    ("entropy", "lower"): ("fall in entropy", "nats"),
}


def change_and_unit(outcome: str, direction: str | None) -> tuple[str, str]:
    """Returns what a positive number is, once it is turned so that up means more memorised. Either may be empty."""
    change = {"higher": "gain", "lower": "fall"}.get(direction or "", "change")
    return UNITS.get((outcome, direction or ""), (f"{change} in {outcome}", ""))


def memorisation_label(outcome: str, direction: str | None) -> str:
    """Returns an axis label, as plain text. Where the direction is unknown, it does not speak of memorisation."""
    unit = ", ".join(filter(None, change_and_unit(outcome, direction)))
    return f"{'Memorisation' if direction else 'Effect of training'} ({unit})"
