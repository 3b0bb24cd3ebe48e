"""Each trained sequence's change since its base, beside the controls' changes over the same steps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rotelab.stats.panel import Panel


@dataclass(frozen=True)
class Contrast:
    """One cohort and its controls, between two steps. Sequences are places on a panel's axis N, and steps on T."""

    trained: np.ndarray
    controls: np.ndarray
    base: int
    step: int
    history: np.ndarray  # The steps up to the base at which all of them were scored.

    def changes(self, values_NT: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the change of each trained sequence, and of each control."""
        trained, controls = (
            values_NT[at, self.step] - values_NT[at, self.base] for at in (self.trained, self.controls)
        )
        return trained, controls


def control_groups(panel: Panel, control: str, step: int) -> np.ndarray:
    """Returns, for each group, whether it is a control at the step with this index."""
    eligible = np.arange(len(panel.sizes)) == len(panel.sizes) - 1 if control == "never_treated" else True
    return eligible & (panel.trained_at > step) & panel.scored[:, step]


def last_compared(panel: Panel) -> int:
    """Returns the index of the last step at which any sequence is still untrained."""
    return int(panel.trained_at[-1]) - 1


def contrasts(panel: Panel, control: str, *, final: bool) -> Iterator[Contrast]:
    """Yields each cohort's contrast at its first trained checkpoint, or at the `final` one, where it was scored."""
    group_of, last = panel.group, last_compared(panel)
    for group, (rows, first) in enumerate(zip(panel.rows(), panel.trained_at.tolist(), strict=True)):
        base, step = first - 1, last if final else first
        if first > last or not panel.scored[group, [base, step]].all():
            continue
        controls = control_groups(panel, control, step) & panel.scored[:, base]
        if controls.any():
            history = np.flatnonzero(panel.scored[group, :first] & panel.scored[controls, :first].all(axis=0))
            yield Contrast(np.arange(rows.start, rows.stop), np.flatnonzero(controls[group_of]), base, step, history)
