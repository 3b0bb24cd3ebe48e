import numpy as np
import pytest
from intervals_across import CASES, LONG, PYTHIA_STEPS, exponential
from simulate import null_panel
from simulate_runs import Panels

import rotelab
from rotelab.stats.across import trace
from rotelab.stats.forgetting import fit_plateau, share_kept
from rotelab.stats.maps import correlate


def traced(panels, effect, seed=0):
    panel = panels.panel(panels.effects(effect), panels.errors(np.random.default_rng(seed)))
    return trace(rotelab.estimate(panel, draws=0), sample=seed)


def test_traced_errors_add_up_to_the_estimates_own():
    result = rotelab.estimate(null_panel(np.random.default_rng(0), 6, noise="shocked"), draws=0)
    profile, means = trace(result), result.aggregates[result.aggregates["level"].isna()].set_index("aggregation")
    np.testing.assert_allclose(
        np.c_[profile.overall.table["value"], np.linalg.norm(profile.overall.errors, axis=0)],
        means.loc[["instantaneous", "simple", "residual"], ["effect", "se"]],
    )
    np.testing.assert_allclose(profile.map.draws.std(axis=1), result.cells.query("step >= cohort")["se"], rtol=0.08)


@pytest.mark.parametrize("panels", [LONG, PYTHIA_STEPS], ids=["even", "log-spaced at first"])
def test_a_half_life_and_plateau_are_recovered(panels):
    curve = traced(panels, lambda cohort, lag: 10 * exponential(lag)).forgetting
    fit, (lag, kept) = fit_plateau(curve), share_kept([curve])
    assert fit.half_life == pytest.approx([50] * 3, rel=0.03) and fit.plateau == pytest.approx([1.5] * 3, rel=0.05)
    assert kept == pytest.approx([exponential(lag) / exponential(0)] * 3, rel=0.05)


def test_no_plateau_is_claimed_for_a_curve_that_has_none():
    assert "power law" in fit_plateau(traced(LONG, lambda cohort, lag: (1 + lag / 30) ** -0.6).forgetting)
    assert "does not fall" in fit_plateau(traced(LONG, lambda cohort, lag: 1 + lag / 1000).forgetting)


def test_shared_noise_makes_no_correlation_and_separate_noise_hides_none():
    panels = Panels(steps=tuple(range(41)), sequences=40, noise=0.1)
    waves = [lambda cohort, lag, wave=wave: 0.1 * wave(cohort + 1.4 * lag) for wave in (np.sin, np.cos)]
    sine, cosine, other = traced(panels, waves[0]), traced(panels, waves[1]), traced(panels, waves[0], seed=1)
    shared, pearson = correlate(sine.map, cosine.map)
    assert shared.lower < 0 < shared.upper < pearson
    separate, pearson = correlate(sine.map, other.map)
    assert pearson < separate.lower and separate.upper == 1


SMALL = {
    "log-spaced steps": 15,
    "2 seeds that differ": 8,
    "unequal passages": 30,
    "a level of one passage": 30,
    "runs with rare hits": 15,
    "uniform, rare hits": 100,
    "nearly all are guessed": 100,
    "10 passages": 200,
}


@pytest.mark.parametrize("case", [case for case in CASES if case.name in SMALL], ids=lambda case: case.name)
def test_intervals_cover_in_hostile_cases(case):
    assert case.run(SMALL[case.name])["coverage"].mean() >= 0.88
