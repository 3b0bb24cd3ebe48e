"""The sparse design, controls from the last cohort, and what the sample's text adds to a profile."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from support import SMALL_SAMPLE, save_run

import rotelab
from rotelab.data.cohorts import sample_cohorts
from rotelab.data.design import scoring_design
from rotelab.data.order import SequentialOrder
from rotelab.data.sequences import Sequences
from rotelab.indexing.ngram_model import PRIOR_COUNT, ngram_scores
from rotelab.profiling.covariates import ngram_covariates
from rotelab.profiling.overlap import inspect_text
from rotelab.runs.run import Sample
from rotelab.settings.sampler import CohortsConfig


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr("rotelab.report.saving.draw_figures", lambda *_, **__: {})


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return save_run(tmp_path_factory.mktemp("run"), range(0, 41, 4))


def ragged(rng, count):
    """Examples of unequal length, whose first three tokens are a masked prompt."""
    ids = [rng.integers(2, 97, rng.integers(10, 16)).tolist() for _ in range(count)]
    return [{"input_ids": row, "labels": [-100] * 3 + row[3:]} for row in ids]


def test_sparse_scores_leads_base_doubling_lags_and_the_end():
    sample = pd.DataFrame({"cohort": [60, 190, np.nan]})
    cohort, late, control = (
        np.flatnonzero(row).tolist() for row in scoring_design(sample, range(0, 201, 10), "sparse")
    )
    assert cohort == [2, 3, 4, 5, 6, 7, 8, 10, 14, 20] and late == list(range(15, 21)) and control == list(range(21))


def test_pythia_takes_its_controls_from_the_last_cohort_and_a_fifth_of_the_passes():
    steps = [0, *(2**n for n in range(10)), *range(1000, 143_001, 1000)]
    order = SequentialOrder(143_000 * 16, 16)
    sample, ordinary = (sample_cohorts(order, steps, CohortsConfig(held_out=count), 0) for count in (2000, 0))
    assert sample["cohort"].value_counts()[[142_000, 143_000]].tolist() == [200, 2000]
    assert set(ordinary["sequence"]) < set(sample["sequence"])
    assert scoring_design(sample, steps, "sparse").sum() < len(ordinary) * len(steps) / 5


def test_a_sparse_profile_has_the_full_cells_and_a_full_run_reuses_its_scores(checkpoints, tmp_path):
    run = rotelab.open_run(checkpoints, pd.DataFrame(ragged(np.random.default_rng(0), 400)), batch_size=10)
    options = {"cache": tmp_path, "estimator": {"method": "adjusted", "control": "never_treated"}, "outcomes": "loglik"}
    sparse, full = (
        rotelab.profile(run, sampler={"rows": 6, "held_out": 40, "design": design}, **options)
        for design in ("sparse", "full")
    )
    assert sparse.metrics["work/rows_scored"] + full.metrics["work/rows_scored"] == len(full.panel) == (9 * 6 + 40) * 11
    both = sparse.cells.merge(full.cells, on=["cohort", "step"])
    assert len(both) == len(sparse.cells) < len(full.cells)
    np.testing.assert_allclose(both[["effect_x", "se_x"]], both[["effect_y", "se_y"]], atol=1e-9)
    assert sparse.metrics["residual/effect"] == pytest.approx(full.metrics["residual/effect"])
    pd.testing.assert_frame_equal(rotelab.estimate(full.panel, **options["estimator"]).cells, full.cells)


def test_plan_counts_both_designs(toy):
    line = [*toy.settings, *SMALL_SAMPLE, "sampler.design=sparse"]
    metrics = toy.run("plan", *line).metrics
    assert metrics["forward_passes"] == metrics["forward_passes/sparse"] == len(toy.run("score", *line).table("panel"))
    assert metrics["forward_passes/full"] == (4 * 30 + 60) * 5


def test_extra_controls_do_not_weigh_in_against_validation_text():
    panel = pd.DataFrame(
        [(n, step, [10, 20, 20, np.nan][n % 4], np.sin(n * step)) for n in range(40) for step in (0, 10, 20)],
        columns=["sequence", "step", "cohort", "loglik"],
    )
    panel = panel.assign(validation=panel["cohort"].isna(), extra_control=panel["sequence"] % 4 == 2)
    sizes = [rotelab.estimate(panel, control=control).panel.sizes for control in ("never_treated", "not_yet_treated")]
    assert [size.tolist() for size in sizes] == [[10, 10, 10], [10, 20]]


def test_ngram_scores_equal_plain_counting():
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 30, 300)
    sequences = Sequences.from_lengths(rng.integers(0, 4, lengths.sum()), lengths, rng.random(lengths.sum()) < 0.9)
    sequences = sequences.take(np.flatnonzero(sequences.target_counts))

    def targets(at):
        tokens = [None, None, *sequences.take(np.array([at])).tokens.tolist()]
        places = np.flatnonzero(sequences.take(np.array([at])).targets) + 2
        return [[tuple(tokens[place - back : place + 1]) for back in range(3)] for place in places]

    ngrams = Counter(ngram for at in range(5, len(sequences)) for target in targets(at) for ngram in target)
    contexts = Counter(ngram[:-1] for ngram in ngrams.elements())
    scores = ngram_scores(sequences.take(np.arange(5)), sequences.take(np.arange(5, len(sequences))))
    for at in range(5):
        logs = []
        for target in targets(at):
            probability = 1 / 5
            for ngram in target:
                probability = (ngrams[ngram] + PRIOR_COUNT * probability) / (contexts[ngram[:-1]] + PRIOR_COUNT)
                logs.append(np.log(probability))
        np.testing.assert_allclose(scores.iloc[at], np.reshape(logs, (-1, 3)).mean(axis=0))


def test_no_sequence_is_counted_for_its_own_covariates(checkpoints):
    rows = np.random.default_rng(0).integers(2, 97, (200, 16))
    run = rotelab.open_run(checkpoints, np.vstack([rows, rows]), batch_size=10)
    covariates = ngram_covariates(run, Sample(pd.DataFrame({"sequence": range(200)}), Sequences.from_array(rows)))
    assert covariates["trigram"].max() < np.log(1 / 95) + 0.5  # Random text stays unpredictable, copies or not.


def test_overlap_counts_other_sequences_once_however_often_they_were_trained_on(checkpoints):
    rows = np.random.default_rng(0).integers(2, 97, (24, 16))
    rows[1], rows[20] = rows[0], rows[5]
    order = pd.DataFrame({"step": range(1, 41), "sequence": np.tile(range(20), 2)})
    run = rotelab.open_run(checkpoints, rows, order)
    table = pd.DataFrame({"sequence": [0, 2, 5, 20, 21], "cohort": [4, 4, 8, np.nan, np.nan]})
    text, overlap = inspect_text(run, Sample(table, run.sequences.take(table["sequence"].to_numpy())))
    assert text["overlap"].tolist() == [1, 0, 0, 1, 0]
    assert (overlap.ngrams, overlap.trained_ngrams) == (0.5, pytest.approx(1 / 3))


def test_a_leak_fails_the_assumptions_on_masked_examples(checkpoints, tmp_path):
    rng = np.random.default_rng(0)
    trained = ragged(rng, 400)
    for held_out, status in ((ragged(rng, 40), "passed"), (ragged(rng, 25) + trained[::27], "failed")):
        held_out = [{"input_ids": [1, *row["input_ids"]], "labels": [-100, *row["labels"]]} for row in held_out]
        run = rotelab.open_run(checkpoints, pd.DataFrame(trained), batch_size=10, held_out=pd.DataFrame(held_out))
        result = rotelab.profile(run, tmp_path, sampler={"rows": 12}, outcomes="loglik")
        assert result.diagnostics.set_index("test").loc["leak", "status"] == status
    assert result.assumptions == "failed" and any(finding.startswith("Leak:") for finding in result.findings[:3])
