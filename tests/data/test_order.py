from itertools import pairwise

import numpy as np
import pytest

from rotelab import InputError
from rotelab.data.cohorts import sample_cohorts
from rotelab.data.order import LoggedOrder, SequentialOrder, cohort_of
from rotelab.data.pile import PYTHIA_ORDER
from rotelab.data.sequences import ArraySource
from rotelab.data.split import split_data
from rotelab.settings.sampler import CohortsConfig
from rotelab.settings.trainer import TrainerConfig


def plan_order(rows, trainer, seed):
    return split_data(ArraySource(np.zeros((rows, 2), int), ""), trainer, seed).batches


def test_pythia_cohorts_at_their_edges():
    rows = np.array([0, 1_023_999, 1_024_000, 146_431_999], np.int32)
    assert cohort_of(PYTHIA_ORDER.first_step(rows), range(0, 143_001, 1000)).tolist() == [1000, 1000, 2000, 143_000]


def test_each_epoch_uses_each_row_once():
    trainer = TrainerConfig(steps=12, batch_size=5, epochs=2, held_out=10)
    first, second = plan_order(45, trainer, 0).reshape(2, -1)
    assert len(set(first)) == 30 and set(first) == set(second) and list(first) != list(second)
    assert not np.array_equal(plan_order(45, trainer, 0), plan_order(45, trainer, 1))
    with pytest.raises(InputError, match="too small: it has 39 sequences, and the run needs 40"):
        plan_order(39, trainer, 0)


def test_every_row_is_as_likely_to_be_held_out():
    trainer = TrainerConfig(steps=4, batch_size=5, held_out=0)
    trained = np.bincount(np.concatenate([plan_order(40, trainer, seed).ravel() for seed in range(1000)]))
    assert np.abs(trained - 500).max() < 4 * np.sqrt(250)


@pytest.mark.parametrize("seed", range(6))
def test_samples_are_labelled_spread_and_nested(seed):
    rng = np.random.default_rng(seed)
    size, steps = int(rng.integers(2, 9)), [0, 1, *sorted(rng.choice(np.arange(2, 40), 4, replace=False))]
    batches = plan_order(400, TrainerConfig(steps=40, batch_size=size, held_out=0), seed)
    order = LoggedOrder.from_batches(batches, 400)
    small, big = (sample_cohorts(order, steps, CohortsConfig(rows=rows, held_out=rows), seed) for rows in (7, 20))

    assert set(small["sequence"]) <= set(big["sequence"])
    assert not np.isin(big[big["cohort"].isna()]["sequence"], batches).any()
    for before, step in pairwise(steps):
        cohort = big[big["cohort"] == step]
        assert len(cohort) == min(20, (step - before) * size)
        assert all(row.sequence in batches[row.batch - 1] and before < row.batch <= step for row in cohort.itertuples())
        counts = cohort["batch"].value_counts()
        assert len(counts) == min(20, step - before) and counts.max() - counts.min() <= 1


def test_rows_past_the_last_checkpoint_are_controls_and_early_rows_are_left_out():
    sample = sample_cohorts(SequentialOrder(103, 4), [5, 10, 20], CohortsConfig(rows=100), 0)
    assert sample["sequence"].tolist() == list(range(20, 103))
    assert sample["cohort"].fillna(-1).tolist() == [10] * 20 + [20] * 40 + [-1] * 23
    assert sample["batch"].isna().sum() == 23


def test_the_papers_ten_batches_of_ten():
    sample = sample_cohorts(PYTHIA_ORDER, [0, 1000, 2000], CohortsConfig(rows=100, batches=10, held_out=0), 0)
    assert sample.groupby(["cohort", "batch"]).size().tolist() == [10] * 20


@pytest.mark.parametrize(
    ("schedule", "rates"), [("cosine", [0.5, 1, 0.55, 0.1]), ("constant", [0.5, 1, 1, 1]), ("wsd", [0.5, 1, 1, 0.1])]
)
def test_schedules(schedule, rates):
    trainer = TrainerConfig(steps=100, lr=1, warmup=0.1, schedule=schedule)
    assert [trainer.learning_rate(update) for update in (5, 10, 55, 100)] == pytest.approx(rates)
