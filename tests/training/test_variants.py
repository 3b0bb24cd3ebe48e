"""Runs that are changed with the toolkit, and then changed again or validated."""

from dataclasses import replace

import numpy as np
import pytest

import rotelab
from rotelab.toolkit import variant, without_slots


@pytest.fixture
def run(tmp_path):
    np.save(tmp_path / "tokens.npy", np.random.default_rng(0).integers(0, 50, (600, 12)))
    corpus = {"name": "tokens", "path": str(tmp_path / "tokens.npy")}
    trainer = {"steps": 8, "batch_size": 8, "checkpoint_every": 4, "held_out": 20}
    return rotelab.make_run("toy-xs", corpus, trainer, cache=tmp_path / "cache")


def test_slots_that_are_emptied_in_turn_get_different_sequences(run):
    seen = without_slots(without_slots(run, np.arange(3)), np.arange(3, 6)).seen_by(None)
    assert len(set(seen)) == len(seen) and not set(seen[:6]) & set(run.seen_by(None))


def test_a_variants_repeats_keep_its_changes(run):
    model = replace(run.retraining.spec.model, layers=1, dropout=0.25)
    again = variant(run, model=model).retraining.with_seeds(run.seeds.plus(1000))
    assert again.retraining.spec.model == model and again.seeds != run.seeds


def test_a_variant_with_another_order_is_not_validated_as_its_parent(run):
    with pytest.raises(rotelab.InputError, match="this variant has others"):
        rotelab.validate(without_slots(run, np.arange(3)), repeats=1)
