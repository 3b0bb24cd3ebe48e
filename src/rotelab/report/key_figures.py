"""Holds the few numbers that lead a report, on the page and in the terminal."""

from dataclasses import dataclass

from rotelab.report.wording import format_bounds, format_number


@dataclass(frozen=True)
class KeyFigure:
    """A number in words, ready to be shown."""

    label: str
    value: str
    unit: str = ""
    spread: str = ""  # Its interval, or why it has none.
    meaning: str = ""  # A few plain words that go on from the label.
    change: str = ""  # What it is a change in, such as "fall in loss", if the label and the unit leave that open.

    @property
    def amount(self) -> str:
        """The number in a sentence: "0.2 nats per token (95% interval 0.1 to 0.3)" or "a fall in loss of 0.2 (...)"."""
        parts = [self.change and f"a {self.change} of", self.value, self.unit, self.spread and f"({self.spread})"]
        return " ".join(filter(None, parts))

    def __str__(self) -> str:
        return f"{self.label}, {self.meaning}: {self.amount}" if self.meaning else f"{self.label}: {self.amount}"


def with_interval(
    label: str, value: float, lower: float, upper: float, spec: str = ".3g", *, unit: str = "", meaning: str = ""
) -> KeyFigure:
    """Returns an estimate with its 95% interval. `spec` formats all three numbers."""
    return KeyFigure(label, format_number(value, spec), unit, format_bounds(lower, upper, spec), meaning)


def in_points(label: str, value: float, lower: float, upper: float, meaning: str = "") -> KeyFigure:
    """Returns a change in a share, in percentage points."""
    return with_interval(label, 100 * value, 100 * lower, 100 * upper, "+.1f", unit="points", meaning=meaning)
