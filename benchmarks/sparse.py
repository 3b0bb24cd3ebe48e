"""The sparse design beside the full one on Pythia's layout: forward passes, and standard errors in simulation."""

import numpy as np
import pandas as pd
from simulate import null_panel

import rotelab
from rotelab.data.design import scoring_design
from rotelab.settings.sampler import CohortsConfig
from rotelab.stats.reading import QUANTITIES, overall

CHECKPOINTS = 154
sampler = CohortsConfig()

for noise in ("from-scratch", "gaussian", "walk"):
    # Nothing is held out, so the last cohort is sampled to the size of the controls.
    full = null_panel(np.random.default_rng(0), CHECKPOINTS - 1, sampler.rows, sampler.held_out - sampler.rows, noise)
    full = full.fillna({"cohort": full["cohort"].max()})
    sparse = full[scoring_design(full.drop_duplicates("sequence"), full["step"].unique(), "sparse").ravel()]
    results = [rotelab.estimate(panel, draws=0) for panel in (full, sparse)]
    errors = pd.DataFrame(
        {name: [overall(r, "loglik", kind)["se"] for r in results] for name, kind in QUANTITIES.items()}
    )
    cells = results[0].cells.merge(results[1].cells, on=["cohort", "step"]).query("step >= cohort")
    ratios = ", ".join(f"{name} {ratio:.2f}" for name, ratio in (errors.iloc[1] / errors.iloc[0]).items())
    print(
        f"{noise}: {len(sparse):,} of {len(full):,} passes ({len(sparse) / len(full):.1%}). Sparse over full standard "
        f"error: {ratios}, mean cell {(cells['se_y'] / cells['se_x']).mean():.2f}",
        flush=True,
    )
