import numpy as np
import pandas as pd
import pytest

from rotelab.data.cohorts import label_sequences
from rotelab.data.order import LoggedOrder
from rotelab.profiling.exposures import exposure_effects
from rotelab.settings.estimator import EstimatorConfig

GAINS, KEPT = np.array([1.0, 0.6, 0.3]), 0.7  # Each exposure's effect, and the share of it that a checkpoint keeps.


def three_epochs(seed, every, held_out=200):
    """800 sequences in batches of 10, reshuffled for each epoch of 80 steps."""
    rng = np.random.default_rng(seed)
    epochs, steps = np.array([rng.permutation(800) for _ in GAINS]), np.arange(0, 241, every)
    order = LoggedOrder.from_batches(epochs.reshape(-1, 10), 800 + held_out)
    first_seen = np.ceil((np.argsort(epochs) // 10 + 1 + 80 * np.arange(3)[:, None]) / every)
    lag = np.arange(len(steps)) - first_seen[..., None]
    scores = np.pad((GAINS[:, None, None] * np.where(lag >= 0, KEPT**lag, 0)).sum(axis=0), ((0, held_out), (0, 0)))
    scores += np.sqrt(steps) + rng.normal(size=(len(scores), 1)) + rng.normal(0, 0.3, scores.shape)
    sample = label_sequences(order, steps.tolist(), np.arange(len(scores)))
    return sample.merge(pd.DataFrame({"step": steps}), how="cross").assign(loglik=scores.ravel()), order


@pytest.mark.parametrize("held_out", [200, 0])
def test_each_exposures_own_effect_is_found_despite_forgetting(held_out):
    found = [exposure_effects(*three_epochs(seed, 20, held_out), EstimatorConfig(draws=20)) for seed in range(15)]
    table = pd.concat(found).assign(truth=lambda rows: GAINS[rows["exposure"] - 1])
    np.testing.assert_allclose(table.groupby("exposure")["effect"].mean(), GAINS, atol=0.02)
    assert table["truth"].between(table["lower"], table["upper"]).mean() > 0.85
    assert set(table["controls"]) == {"waiting"}


def test_a_checkpoint_an_epoch_gives_the_net_gain_against_held_out_sequences():
    table = exposure_effects(*three_epochs(0, 80), EstimatorConfig(draws=20))
    levels = np.convolve(GAINS, KEPT ** np.arange(3))[:3]
    np.testing.assert_allclose(table["effect"], np.diff(levels, prepend=0), atol=0.1)
    assert table["controls"].tolist()[1:] == ["held out"] * 2


def test_one_epoch_has_no_table():
    panel, order = three_epochs(0, 20)
    assert exposure_effects(panel[panel["step"] <= 80], order, EstimatorConfig()).empty
