"""Reads the columns of a long panel, and refuses a faulty value by sequence and step."""

import numpy as np
import pandas as pd

from rotelab.errors import InputError, require
from rotelab.storage.numerals import MISSING

FLOAT32_ERROR = float(np.finfo(np.float32).eps)


def require_columns(table: pd.DataFrame, names: list[str]) -> None:
    """Refuses a panel that is empty, or that does not have each of these columns once."""
    require(isinstance(table, pd.DataFrame), f"a panel is a DataFrame, not a {type(table).__name__}")
    present = [str(name) for name in table.columns]
    for name in names:
        require(name in present, f"the panel has no column {name!r}; it has {', '.join(present)}")
        require(present.count(name) == 1, f"the panel has two columns named {name!r}")
    require(len(table), "the panel is empty")


def numbers(table: pd.DataFrame, name: str, *, finite: bool = True) -> np.ndarray:
    """Returns a column as floats. Unless `finite`, empty and infinite values pass."""
    given = table[name]
    require(given.dtype.kind not in "mM", f"{name} holds dates, not numbers")
    values = pd.to_numeric(given, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    bad = ~np.isfinite(values) if finite else np.isnan(values) & given.notna().to_numpy()
    if bad.any():
        is_word = bad & ~given.isin(MISSING).to_numpy()  # One word keeps a file's whole column as text, with its NAs.
        at = int((is_word if is_word.any() else bad).argmax())
        shown = "NaN or empty" if pd.isna(given.iloc[at]) else f"'{given.iloc[at]}'"
        raise _fault(table, at, f"{name} is {shown}, not a finite number")
    return values


def steps_and_cohorts(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the distinct steps, and each row's index into them and its cohort (infinite: never trained on)."""
    column, steps = pd.factorize(numbers(table, "step"), sort=True)
    if table["step"].dtype.kind == "f" and table["step"].dtype.itemsize == 4:
        steps = np.where(steps % 1 == 0, steps, steps.astype(np.float32).astype(str).astype(float))
    label, cohorts = pd.factorize(numbers(table, "cohort", finite=False), use_na_sentinel=False)
    never = np.isnan(cohorts) | (cohorts == np.inf)
    # R writes never-treated as 0, which is an ordinary step if others lie below it.
    if steps[0] >= 0 and (cohorts == 0).any():
        if never.any():
            raise _fault(
                table,
                int((cohorts[label] == 0).argmax()),
                "its cohort is 0 while others are empty or infinite, so 0 could mean never trained on or trained on "
                "from the start. Give all never-trained sequences one label, and remove those trained on by step 0",
            )
        never = cohorts == 0
    cohorts = np.where(never, np.inf, cohorts)
    if not table["step"].dtype.kind == table["cohort"].dtype.kind == "i":
        cohorts = _on_steps(cohorts, steps)
    return steps, column, cohorts[label]


def _on_steps(cohorts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Moves a cohort onto a step that it misses only by rounding, as float32's 0.1 misses float64's."""
    nearest = steps[np.searchsorted((steps[1:] + steps[:-1]) / 2, cohorts)]
    return np.where(np.abs(cohorts - nearest) <= FLOAT32_ERROR * np.abs(nearest), nearest, cohorts)


def per_sequence(table: pd.DataFrame, name: str, values: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Returns each sequence's one value of a column that must not change between steps."""
    first = np.empty(row.max() + 1, values.dtype)
    first[row[::-1]] = values[::-1]
    differs = first[row] != values
    if differs.any():
        raise _fault(table, int(differs.argmax()), f"its {name} differs from the one at its other steps")
    return first


def _fault(table: pd.DataFrame, at: int, problem: str) -> InputError:
    return InputError(f"sequence {table['sequence'].iloc[at]} at step {table['step'].iloc[at]}: {problem}")
