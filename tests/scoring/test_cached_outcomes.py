"""Outcomes and precisions at checkpoints, through the cache."""

from functools import partial

import numpy as np
import pytest
from plain_scores import masked_examples, plain_scores
from support import save_run, tiny_model

from rotelab import InputError
from rotelab.data.examples import as_sequences
from rotelab.data.sequences import Sequences
from rotelab.outcomes import Outcome
from rotelab.runs import precision
from rotelab.runs.checkpoint_source import CheckpointSource
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.measure import Measure, Measurement, scores, take_measurements
from rotelab.runs.scores import score_checkpoints
from rotelab.scoring import linear
from rotelab.settings.scoring import ScoringConfig
from rotelab.storage.score_cache import ScoreCache

IDS, LABELS = masked_examples()
SEQUENCES = as_sequences(IDS, LABELS)


def loader_of(folder, cache):
    source = CheckpointSource(str(folder), cache)
    return CheckpointLoader(source.checkpoints(source.steps()), cache, "cpu")


@pytest.fixture
def score(tmp_path, cache):
    run = save_run(tmp_path / "run", [1, 2])

    def score(sequences=SEQUENCES, outcomes=None, chosen=None, **settings):
        loader = loader_of(run, cache)
        return score_checkpoints(
            loader, loader.checkpoints, sequences, "c", ScoringConfig(**settings), chosen, outcomes
        )

    return score


def scaled_loglik(log_probs, targets, scale=1.0):
    return scale * log_probs.gather(1, targets[:, None])[:, 0]


def test_masks_are_part_of_the_key_and_copies_are_scored_once(score):
    ids, labels = [*IDS, *IDS, IDS[0], [5, 6]], [*LABELS, *LABELS, IDS[0], [-100, -100]]
    scored = score(as_sequences(ids, labels))
    assert scored.computed == 2 * (len(IDS) + 2) and score(as_sequences(ids, labels)).computed == 0
    np.testing.assert_allclose(scored.tables[1], plain_scores(tiny_model("gpt2", seed=2), ids, labels), atol=2e-5)
    assert score(chosen=lambda _: np.arange(0)).tables[0].shape == (0, 4)


def test_new_outcomes_share_one_pass_and_keep_what_was_cached(score, cache):
    before = score(chosen=lambda _: np.arange(5))
    shards = {path: path.read_bytes() for path in cache.root.rglob("*.npy")}
    outcomes = [Outcome(partial(scaled_loglik, scale=-1), "loss", "lower"), "loglik", scaled_loglik]
    added = score(outcomes=outcomes)
    table = added.tables[0]
    assert added.computed == 2 * len(IDS) and list(table) == ["loss", "loglik", "scaled_loglik"]
    np.testing.assert_allclose(table, np.outer(table["loglik"], [-1, 1, 1]), atol=1e-5)
    assert table["loglik"][:5].equals(before.tables[0]["loglik"])
    assert shards == {path: path.read_bytes() for path in shards}
    assert score().computed == score(outcomes=outcomes[::-1]).computed == 0
    edited = score(outcomes=[Outcome(partial(scaled_loglik, scale=-2), "loss")])
    np.testing.assert_allclose(edited.tables[0]["loss"], 2 * table["loss"], atol=1e-5)


@pytest.mark.parametrize(("length", "decodes", "found"), [(17, True, True), (18, True, False), (18, False, True)])
def test_longrope_results_from_a_single_pass_are_used_only_where_right(tmp_path, cache, length, decodes, found):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    tiny_model("phi3", rope_parameters=rope, original_max_position_embeddings=16).save_pretrained(tmp_path / "step1")
    loader, sequences = loader_of(tmp_path, cache), Sequences.from_array(np.full((1, length), 5))
    take_measurements(loader, [], loader.checkpoints, "")
    ((checkpoint, fingerprint),) = loader.audited()
    measure = Measure(["greedy", 1, 1], None) if decodes else scores(ScoringConfig(), "float32")
    with ScoreCache(cache.path("scores", [fingerprint.digest, *measure.key])).recording() as record:
        record(sequences.keys, np.ones((1, 1)))
    assert len(Measurement(loader, measure, sequences).missing(checkpoint)) == (not found)


def test_fast_takes_the_first_precision_that_agrees_and_else_float32(score, monkeypatch):
    exact = score().tables[1]
    monkeypatch.setattr(precision, "native_precisions", lambda _: ["bfloat16", "tf32"])
    fast = score(precision="fast")
    assert fast.precision.precision == "tf32" and fast.precision.errors["bfloat16"] > precision.TOLERANCE_NATS
    np.testing.assert_allclose(fast.tables[1], exact, atol=1e-6)
    with pytest.raises(InputError, match=r"precision=bfloat16 is off by up to 0\.0"):
        score(precision="bfloat16")

    monkeypatch.setattr(precision, "native_precisions", lambda _: ["bfloat16"])
    assert score(as_sequences(IDS), precision="fast").precision.precision == "float32"


def test_fast_scores_in_half_precision_where_that_agrees(tmp_path, cache, monkeypatch):
    model = tiny_model(initializer_range=0.02)
    model.save_pretrained(tmp_path / "step1")
    monkeypatch.setattr(precision, "native_precisions", lambda _: ["bfloat16"])
    loader = loader_of(tmp_path, cache)
    fast = score_checkpoints(loader, loader.checkpoints, SEQUENCES, "c", ScoringConfig("fast"))
    error = np.abs(fast.tables[0]["loglik"] - plain_scores(model, IDS, LABELS)[:, 0])
    assert fast.precision.precision == "bfloat16" and 1e-5 < error.mean() < precision.TOLERANCE_NATS


def test_a_probe_vouches_only_for_its_own_device(score, monkeypatch):
    assert score(precision="tf32").precision.errors == {"tf32": 0}
    monkeypatch.setattr(precision, "describe_device", lambda _: ["cuda", "one on which tf32 rounds"])
    monkeypatch.setitem(linear.HALF, "tf32", linear.HALF["bfloat16"])
    assert score(precision="tf32").computed == 0
    with pytest.raises(InputError, match="precision=tf32 is off"):
        score(as_sequences(IDS), precision="tf32")


def test_the_command_reports_the_precision_that_it_used(lab, monkeypatch):
    monkeypatch.setattr(precision, "native_precisions", lambda _: ["bfloat16"])
    np.save(lab.folder / "rows.npy", np.random.default_rng(0).integers(2, 97, (40, 8)))
    line = ["score", "model=hf", f"model.path={save_run(lab.folder / 'run', [0, 5])}", "corpus=tokens"]
    line += [f"corpus.path={lab.folder}/rows.npy", "corpus.batch_size=4"]
    exact, fast = lab.run(*line), lab.run(*line, "scoring.precision=fast")
    assert fast.summary["provenance"]["precision"]["used"] == "float32" and fast.metrics["work/rows_scored"] == 0
    assert fast.table("panel").equals(exact.table("panel"))
    assert "is off by up to" in lab.refusal(*line, "scoring.precision=bfloat16")
