"""Each sampled sequence's self-influence at the last checkpoint, beside the twin's truth and DiD."""

from typing import Any

import numpy as np
lazy import torch

from rotelab.data.shuffle import shuffled
from rotelab.errors import require
from rotelab.profiling.influence_analysis import InfluenceAnalysis, analyse_influence
from rotelab.profiling.options import ProfileOptions
from rotelab.profiling.twins import Twins, train_twins, twin_outcome
from rotelab.runs.run import TrainingRun
from rotelab.settings.influence import SolverConfig
from rotelab.stats.estimate import estimate_with
from rotelab.training.spec import Observer
lazy from rotelab.scoring.influence import Curvature, self_influence

VERSION = 1  # Part of every cached influence's key.


def influence_of(
    run: TrainingRun, options: ProfileOptions, solver: SolverConfig, on_step: Observer | None = None
) -> tuple[InfluenceAnalysis, Twins]:
    """Trains a run and its twin, and estimates the residual effect in all three ways."""
    require(twin_outcome(options) == "loglik", "influence is a change in log-likelihood: leave estimator.outcome unset")
    twins = train_twins(run, options, on_step)
    pair, ids = twins.pair, twins.pair.slots["sequence"].to_numpy()
    solved = _self_influence(twins.run, ids, solver)
    gain = (pair.run - pair.twin).iloc[:, -1]
    table = pair.slots[["sequence", "cohort", "batch"]].assign(
        step=run.steps[-1],
        influence=solved["effect"] * pair.slots["exposures"].astype(float),
        twin=gain.loc[ids].to_numpy() - gain.loc[pair.controls].mean(),
    )
    did = estimate_with(pair.panels("loglik")[0], options.estimator.with_method("did", outcome="loglik"))
    return analyse_influence(table, pair.truth(), did, solved["residual"]), twins


def _self_influence(run: TrainingRun, ids: np.ndarray, solver: SolverConfig) -> dict[str, Any]:
    """The `effect` of each of these sequences and the solves' worst `residual`, through the cache."""
    (checkpoint, fingerprint), seen, seed = run.loader.audited()[-1], run.seen_by(None), run.seeds.sample
    # The Hessian's sequences are not the measured ones, whose own curvature would shrink their influence.
    curved = shuffled(np.setdiff1d(seen, ids), seed, "curvature")[: solver.curvature_rows]

    def compute() -> dict[str, Any]:
        model = run.loader.load(checkpoint)
        model.set_attn_implementation("eager")  # The fused kernel has no forward-mode derivative.
        model.config.use_cache = False
        averaged, measured = (
            torch.from_numpy(run.sequences.take(chosen).array.astype(np.int64)).to(model.device)
            for chosen in (curved, ids)
        )
        curvature = Curvature(model, lambda output: output.logits, averaged, solver.damping)
        solved = self_influence(curvature, measured, len(seen), solver.iterations, solver.together, seed)
        return {"effect": solved.effect.tolist(), "residual": solved.residual}

    settings = [solver.damping, solver.iterations, solver.together, seed]
    key = [VERSION, fingerprint.digest, run.sequences.digest, ids.tolist(), curved.tolist(), settings]
    return run.cache.remember("influence", key, compute)
