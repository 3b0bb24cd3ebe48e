"""The exceptions that users are meant to see, and the checks that raise them."""

from collections.abc import Collection


class InputError(ValueError):
    """A setting or an input cannot give a trustworthy result. The message names the cause."""


class NonFinite(InputError):
    """A model gave NaN or infinity."""


def one_line(error: BaseException) -> str:
    """Returns the start of another library's error, on one line."""
    return " ".join(str(error).split())[:300]


def require(condition: object, message: str) -> None:
    """Raises InputError with the message unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuses a setting whose value is not one of the choices."""
    require(value in choices, f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def require_at_least(name: str, value: float | None, floor: float) -> None:
    """Refuses a setting whose value is below the floor. An unset value passes."""
    require(value is None or value >= floor, f"{name} must be at least {floor}, not {value}")
