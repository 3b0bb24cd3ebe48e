"""Columns of text as numbers, whichever marks they were written with."""

from collections.abc import Collection, Sequence

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from rotelab.errors import InputError

MISSING = [*csv.ConvertOptions().null_values, "None", "<NA>", "."]  # The last is Stata's and SAS's.
SPACES = " \u00a0\u202f"
OTHER = {".": ",", ",": "."}
DOUBTFUL = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,000 is one or a thousand.


def typed_columns(
    source: str, columns: Sequence[pd.Series], labels: Collection[str], *, points_only: bool
) -> list[pd.Series]:
    """Returns each column as numbers if every value is one. Others stay text, for the caller to refuse by name.

    With `points_only`, 1.000 is one unless some number has a comma. `labels` keep every digit and leading zero.
    NA, None and the like are missing values among numbers and flags, but among other text they are words.
    """
    present = {at: text.mask(text.isin(MISSING)) for at, text in enumerate(columns) if text.name not in labels}
    written = {at: text.str.replace("−", "-") for at, text in present.items()}
    commas = (
        text[text.str.contains(",", regex=False)].str.fullmatch(r"[-+\d.,eE]+").any() for text in written.values()
    )
    marks = dict.fromkeys(written, ".") if points_only and not any(commas) else _decimal_marks(source, written)
    typed = []
    for at, text in enumerate(columns):
        numbers = _numbers(written[at], marks[at]) if at in written else _whole_labels(text)
        if numbers is None:
            typed.append(_flags(present[at], text) if at in written else text)
        elif numbers.notna().all() and ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all():
            typed.append(numbers.astype(int))
        else:
            typed.append(numbers)
    return typed


def _whole_labels(text: pd.Series) -> pd.Series | None:
    """Returns labels as integers if that loses nothing. A column with gaps is often saved as 1.0, 2.0 and so on."""
    codes, distinct = text.factorize()
    if not distinct.str.fullmatch(r"(0|-?[1-9][0-9]{0,19})(\.0)?").all():
        return None
    values = [int(label.removesuffix(".0")) for label in distinct]
    low, high = min(values, default=0), max(values, default=0)
    if len(set(values)) < len(values) or low < -(2**63) or high >= (2**63 if low < 0 else 2**64):
        return None
    whole = pd.array(values, "Int64" if high < 2**63 else "UInt64").take(codes, allow_fill=True)
    return pd.Series(whole, text.index, name=text.name)


def _decimal_marks(source: str, columns: dict[int, pd.Series]) -> dict[int, str]:
    """Returns each column's decimal mark. Its own values decide, and where they cannot, the rest of the file does."""
    doubtful, shown = {}, {}
    for at, text in columns.items():
        unsure = text.str.fullmatch(DOUBTFUL)
        doubtful[at], sure = text[unsure], text[~unsure]
        shown[at] = {mark for mark in OTHER if _shows(sure, mark)}
    everywhere = set().union(*shown.values())
    if not everywhere:  # A log-likelihood of -3,125 is not in the thousands.
        negative = (text[text.str.startswith("-")] for text in doubtful.values())
        everywhere = {mark for text in negative for mark in text.str[-4].unique()}
    marks = {}
    for at, text in doubtful.items():
        known = shown[at] or everywhere
        if len(known) != 1 and len(text):
            raise InputError(
                f"{source}: {text.iloc[0]!r} in the column {text.name!r} could have a decimal mark or a "
                "thousands separator. Save it without separators, or with another number of decimals"
            )
        marks[at] = min(known, default=".")
    return marks


def _shows(text: pd.Series, mark: str) -> bool:
    """Says whether some number's decimal mark can only be this one. The first few usually tell."""
    telling = rf"[+-]?([\d{OTHER[mark]}{SPACES}]*\{mark}\d+([eE][+-]?\d+)?|\d{{1,3}}(\{OTHER[mark]}\d{{3}}){{2,}})"
    return any(part.str.fullmatch(telling).any() for part in (text.head(100), text))


def _numbers(text: pd.Series, mark: str) -> pd.Series | None:
    if mark == "." and (plain := _cast(text)) is not None:
        return plain
    gap = f"[{OTHER[mark]}{SPACES}]"
    grouped = text.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({gap}\d{{3}})+(\{mark}\d*)?")
    if grouped.any():
        text = text.mask(grouped, text.str.replace(gap, "", regex=True))
    return _cast(text.str.replace(mark, "."))


def _cast(text: pd.Series) -> pd.Series | None:
    try:
        return pd.Series(pa.array(text).cast(pa.float64()).to_numpy(False), text.index, name=text.name)
    except pa.ArrowInvalid:
        return None


def _flags(present: pd.Series, text: pd.Series) -> pd.Series:
    """Returns a column of true and false as such, with any gaps. Any other is returned as its `text`."""
    lower = present.str.lower()
    if not lower.dropna().isin(["true", "false"]).all():
        return text
    return lower == "true" if lower.notna().all() else present
