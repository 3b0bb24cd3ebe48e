"""Small seeded versions of the coverage benchmark's cases for one profile."""

import pytest
from intervals_profile import CASES

TRIALS = 30
HOSTILE = ("log-spaced steps", "custom, skewed", "adjusted, 30 controls", "sparse, skewed walk", "one twin, 5 batches")


@pytest.mark.parametrize("case", [case for case in CASES if case.name.startswith(HOSTILE)], ids=lambda case: case.name)
def test_intervals_hold_the_truth(case):
    coverage = case.run(TRIALS)["coverage"]
    # A 95% interval misses over five times in 30 trials with a probability of 0.3%.
    assert coverage.min() >= 25 / TRIALS, coverage
