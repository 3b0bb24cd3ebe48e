"""`rotelab influence`"""

from typing import Any

import numpy as np

from rotelab.cli.job import Job
from rotelab.cli.toy import ToySubject
from rotelab.cli.twins import twin_outcome, twin_pair
from rotelab.data.shuffle import shuffled
from rotelab.errors import require
from rotelab.profiling.influence_analysis import analyse_influence
from rotelab.report.influence import describe_influence
from rotelab.report.result import Result
from rotelab.settings.commands import InfluenceConfig
from rotelab.stats.estimate import estimate_with

VERSION = 1  # Part of every cached influence's key.


def run(config: InfluenceConfig, job: Job) -> Result:
    require(twin_outcome(config) == "loglik", "influence is a change in log-likelihood: leave estimator.outcome unset")
    subject = ToySubject(config, job.cache, job.tracking.log_update)
    pair, scored = twin_pair(subject, config)
    ids = pair.slots["sequence"].to_numpy()
    checkpoint, fingerprint = subject.series.audited()[-1]
    # The Hessian's rows are not the measured ones, whose own curvature would shrink their influence.
    others = np.setdiff1d(subject.spec.batches, ids)
    curved = shuffled(others, config.seeds.sample, "curvature")[: config.curvature_rows]
    settings = [config.damping, config.iterations, config.together, config.seeds.sample]

    def compute() -> dict[str, Any]:
        import torch

        from rotelab.scoring.influence import Curvature, self_influence
        from rotelab.scoring.loading import device_for, load_model

        device = device_for(config.trainer.accelerator)
        model = load_model(checkpoint.fetch(job.scratch)).to(device)
        model.set_attn_implementation("eager")  # The fused kernel has no forward-mode derivative.
        model.config.use_cache = False
        rows, measured = (
            torch.from_numpy(subject.rows.take(each).array.astype(np.int64)).to(device) for each in (curved, ids)
        )
        curvature = Curvature(model, lambda output: output.logits, rows, config.damping)
        found = self_influence(
            curvature, measured, subject.spec.batches.size, config.iterations, config.together, config.seeds.sample
        )
        return {"effect": found.effect.tolist(), "residual": found.residual}

    key = [VERSION, fingerprint.digest, subject.rows.digest, ids.tolist(), curved.tolist(), settings]
    found = job.cache.remember("influence", key, compute)
    gain = (pair.run - pair.twin).iloc[:, -1]
    table = pair.slots[["sequence", "cohort", "batch"]].assign(
        step=subject.steps[-1],
        influence=found["effect"] * pair.slots["exposures"].astype(float),
        twin=gain.loc[ids].to_numpy() - gain.loc[pair.controls].mean(),
    )
    did = estimate_with(pair.panels("loglik")[0], config.estimator.with_method("did", outcome="loglik"))
    return (
        describe_influence(analyse_influence(table, pair.truth(), did, found["residual"])) + subject.results() + scored
    )
