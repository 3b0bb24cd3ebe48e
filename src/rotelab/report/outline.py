"""Decides which of a result's sentences lead, so that the page and the terminal say each once."""

import textwrap

lazy from rotelab.report.result import Result

MOST_LINES = 5
MOST_KEY_FIGURES = 4
LONGEST_JOINED = 900  # Characters of the line that holds all further warnings.
BARE_VERDICTS = {
    "passed": "No check found them broken.",
    "failed": "Do not rely on these numbers: the findings say what went wrong.",
    "untested": "These data do not allow them to be checked.",
}


def verdict_of(result: Result) -> list[str]:
    """Returns the verdict and its reasons. A result that states none gets one from its `assumptions`."""
    if result.verdict or not result.assumptions:
        return result.verdict
    return [f"Assumptions: {result.assumptions}. {BARE_VERDICTS[result.assumptions]}"]


def warnings_of(result: Result) -> list[str]:
    """Returns the notes that bear on whether a number is right, which is all that are not marked as minor."""
    return [note for note in result.notes if note not in result.minor_notes]


def loose_findings(result: Result) -> list[str]:
    """Returns the findings that belong neither to the verdict nor to an exhibit."""
    placed = {*result.verdict, *(finding for exhibit in result.exhibits for finding in exhibit.findings)}
    return [finding for finding in result.findings if finding not in placed]


def warning_lines(result: Result, room: int = MOST_LINES) -> list[str]:
    """Returns the warnings in at most `room` lines. Those that do not fit share the last."""
    warnings = warnings_of(result)
    if len(warnings) <= room:
        return [f"Note: {warning}" for warning in warnings]
    rest = warnings[room - 1 :]
    joined = textwrap.shorten(" ".join(rest), LONGEST_JOINED, placeholder=" ... The report has them all.")
    return [*(f"Note: {warning}" for warning in warnings[: room - 1]), f"{len(rest)} more notes: {joined}"]


def terminal_lines(result: Result) -> list[str]:
    """Returns at most five lines: the verdict and its first reason, the warnings, and what fits of the key figures.

    A result without key figures gives its findings in their place.
    """
    lines = verdict_of(result)[:2]
    lines += warning_lines(result, MOST_LINES - len(lines) - 1)
    figures = [str(figure) for figure in result.key_figures[:MOST_KEY_FIGURES]]
    return [*lines, *(figures or [line for line in result.findings if line not in result.verdict])][:MOST_LINES]
