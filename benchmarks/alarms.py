"""How often each check, and all of them together, raise a false alarm on panels with an effect and no violation."""

import argparse

import numpy as np
import pandas as pd
from simulate import NOISES, null_panel

import rotelab
from rotelab.stats.diagnostics import diagnose

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cohorts", type=int, default=12)
parser.add_argument("--panels", type=int, default=500)
parser.add_argument(
    "--noise", nargs="+", default=["gaussian", "skewed-walk", "shocked-trained", "from-scratch"], choices=NOISES
)
args = parser.parse_args()

for noise in args.noise:
    alarms = []
    for seed in range(args.panels):
        rng = np.random.default_rng([args.cohorts, seed])
        panel = null_panel(rng, args.cohorts, noise=noise)
        panel["loglik"] += panel["step"] >= panel["cohort"]
        # Text is skewed in how familiar it is, and one sequence in ten has a single copy elsewhere.
        trained = panel.groupby("sequence")["cohort"].first().notna().to_numpy()
        place = rng.permutation(len(trained))
        passage = np.where(place < len(place) // 10, place // 2, place)
        overlap = np.bincount(passage, trained)[passage] - trained
        text = pd.DataFrame({"overlap": overlap, "familiarity": rng.gamma(4, size=len(trained))})
        diagnosis = diagnose(rotelab.estimate(panel, draws=0, seed=seed), text=text)
        at_five_percent = {name: test.p < 0.05 for name, test in diagnosis.tests.items()}
        alarms.append(at_five_percent | {"assumptions": diagnosis.assumptions == "failed"})
    rates = ", ".join(f"{name} {share:.1%}" for name, share in pd.DataFrame(alarms).mean().items())
    print(f"{args.cohorts} cohorts, {noise}: {rates}", flush=True)
