"""rotelab.estimate beside the package diff-diff, on a panel of the paper's size."""

import time
import warnings
from importlib.util import find_spec

import numpy as np
from common import best_of, peak_mb
from simulate import null_panel

import rotelab

panel = null_panel(np.random.default_rng(0), cohorts=95)
ours = {}
for control in ("never_treated", "not_yet_treated"):
    ours[control] = best_of(lambda control=control: rotelab.estimate(panel, control=control))
    print(f"rotelab.estimate, {control}: {ours[control][0]:.2f} s, the process has peaked at {peak_mb():.0f} MB")

if not find_spec("diff_diff"):
    raise SystemExit("diff-diff is not installed")
from diff_diff import CallawaySantAnna  # noqa: E402 (after the memory is read, and before the clock starts)

warnings.simplefilter("ignore")
table = panel.fillna(0).astype({"cohort": int})
start = time.perf_counter()
fit = CallawaySantAnna(n_bootstrap=1000, seed=0).fit(table, "loglik", "sequence", "step", "cohort", aggregate="all")
theirs = time.perf_counter() - start
seconds, result = ours["never_treated"]
gap = max(abs(fit.group_time_effects[c.cohort, c.step]["effect"] - c.effect) for c in result.cells.itertuples())
print(f"diff-diff, never_treated: {theirs:.1f} s, {theirs / seconds:.0f}x; largest difference {gap:.0e}")
