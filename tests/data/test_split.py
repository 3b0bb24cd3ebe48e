import numpy as np
import pytest

from rotelab.data.cohorts import sample_cohorts
from rotelab.data.order import LoggedOrder
from rotelab.data.sequences import ArraySource
from rotelab.data.split import split_data
from rotelab.profiling.twins import swap_sequences
from rotelab.settings.sampler import CohortsConfig
from rotelab.settings.trainer import TrainerConfig

ROWS = ArraySource(np.random.default_rng(0).integers(0, 1000, (2000, 8)), "")
ENDS = np.append(np.arange(77, 16_000, 77), 16_000)


def design(**settings):
    return split_data(ROWS, TrainerConfig(steps=40, batch_size=10, held_out=200, **settings), 0, document_ends=ENDS)


def test_held_out_documents_share_no_token_with_trained_rows():
    made = design(hold_out="documents")
    document = np.searchsorted(ENDS, np.arange(16_000), "right").reshape(2000, 8)
    assert len(made.held_out) > 150 and not set(document[made.held_out].ravel()) & set(document[made.batches].ravel())


def test_rare_rows_are_held_out_and_a_curriculum_rises():
    made = design(hold_out="rare", order="curriculum")
    assert ROWS.take(made.held_out).array.mean() > 600 and abs(ROWS.array[made.batches].mean() - 500) < 15
    assert (np.diff(ROWS.array[made.batches.ravel()].mean(axis=1)) >= 0).all()


def test_copies_are_where_they_were_asked_for():
    made = design(leak=0.25, twice=True)
    trained, counts = np.unique(made.sequences.take(made.batches.ravel()).array, axis=0, return_counts=True)
    assert (counts == 2).all() and len(np.unique(made.batches)) == 400
    assert sum((trained == row).all(axis=1).any() for row in made.sequences.take(made.held_out).array) == 50


@pytest.mark.parametrize("settings", [{}, {"order": "sorted"}, {"twice": True}, {"epochs": 2}])
def test_a_twin_differs_only_in_the_sampled_rows(settings):
    made = design(**settings)
    order = LoggedOrder.from_batches(made.batches, 2000)
    swaps = swap_sequences(made, sample_cohorts(order, [0, 10, 20, 30, 40], CohortsConfig(rows=20, held_out=100), 0))
    changed = swaps.batches != made.batches
    assert set(made.batches[changed]) == set(swaps.slots["sequence"])
    assert set(swaps.batches[changed]) == set(swaps.slots["reserve"])
    assert not np.isin(swaps.slots["reserve"], [*made.batches.ravel(), *swaps.controls["sequence"]]).any()
    assert len(set(made.content(swaps.slots["sequence"].to_numpy()))) == len(swaps.slots)
    if made.order == "sorted":
        assert swaps.slots["reserve"].is_monotonic_increasing
