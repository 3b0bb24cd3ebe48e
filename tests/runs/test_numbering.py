"""Which checkpoints and sequences a user's numbers mean, and what happens where two are the same."""

import json

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from finetuning import base_model, examples, fine_tune
from support import save_run, tiny_model

import rotelab
from rotelab import InputError
from rotelab.api.auditing import audit_checkpoints
from rotelab.data.examples import as_sequences
from rotelab.data.sequences import first_copies
from rotelab.extraction.sampling import draw_prompts
from rotelab.profiling.groups import read_labels
from rotelab.runs.saved import saved_model
from rotelab.settings.extraction import ExtractionConfig
from rotelab.settings.sampler import WindowsConfig

DISTINCT = examples(40).map(lambda _, at: {"source": f"kind {at % 3}"}, with_indices=True)
TRAIN = DISTINCT.select([*range(30), *range(12)])
HELD_OUT = DISTINCT.select(range(28, 40))


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Five steps of six examples, which leave twelve of the rows unused."""
    folder = tmp_path_factory.mktemp("copies")
    base_model().save_pretrained(folder / "base")
    recorder = rotelab.TrainerRecorder(folder / "record", HELD_OUT)
    fine_tune(folder / "out", TRAIN, None, [recorder], max_steps=5, save_steps=1)
    return folder


def replay(folder, **options):
    return rotelab.open_run(folder / "out", TRAIN, base=folder / "base", cache=folder / "cache", **options)


def contents(run, ids):
    return [tuple(tokens.tolist()) for tokens in run.sequences.take(np.asarray(ids))]


def test_a_replay_merges_identical_examples_as_a_record_does(tuned):
    def exposures(run):
        steps = run.order.exposures(np.unique(run.seen_by(None))).groupby("sequence")["step"].agg(list)
        return sorted(zip(contents(run, steps.index), steps, strict=True))

    recorded, replayed = rotelab.open_run(tuned / "record", cache=tuned / "cache"), replay(tuned, held_out=HELD_OUT)
    assert exposures(replayed) == exposures(recorded) and max(len(steps) for _, steps in exposures(recorded)) == 2
    trained = set(contents(recorded, recorded.seen_by(None)))
    swapped = rotelab.open_run(tuned / "record", held_out=HELD_OUT, cache=tuned / "cache")
    controls = {tuple(ids) for ids in HELD_OUT["input_ids"]} - trained
    for run in (recorded, replayed, swapped):
        assert sorted(contents(run, run.held_out)) == sorted(controls) and len(controls) < len(HELD_OUT)

    alone = replay(tuned)
    assert sorted(contents(alone, alone.order.unseen)) == sorted({tuple(ids) for ids in TRAIN["input_ids"]} - trained)
    np.testing.assert_array_equal(alone.order.first_step(np.arange(30, 42)), alone.order.first_step(np.arange(12)))
    copies, originals = (alone.order.exposures(np.arange(first, first + 12)) for first in (30, 0))
    np.testing.assert_array_equal(copies - [30, 0], originals)


def test_examples_that_were_cut_before_their_answer_are_no_copies():
    rows = {"input_ids": [[5, 6], [7, 8], [5, 6], [9, 9]], "labels": [[-100, 6], [-100, -100]] * 2}
    assert first_copies(as_sequences(rows)).tolist() == [0, 1, 0, 3]


def test_a_record_takes_its_labels_by_tokens_and_never_by_row(tuned):
    run = rotelab.open_run(tuned / "record", cache=tuned / "cache")
    sources = dict(zip(map(tuple, DISTINCT["input_ids"]), DISTINCT["source"], strict=True))
    count = run.sequences.shape[0]
    expected = [sources[tokens] for tokens in contents(run, range(count))]
    DISTINCT.to_parquet(tuned / "labels.parquet")
    with_end = DISTINCT.map(lambda row: {"input_ids": [*row["input_ids"], 0], "labels": [*row["labels"], 0]})
    for labels in (DISTINCT, tuned / "labels.parquet", with_end):
        assert read_labels(labels, "source", run).tolist() == expected
    torn = datasets.concatenate_datasets([DISTINCT, HELD_OUT.select([11]).map(lambda _: {"source": "other"})])
    assert read_labels(torn, "source", run).isna().tolist() == [False] * (count - 1) + [True]
    with pytest.raises(InputError, match="order of first use"):
        rotelab.profile(run, examples={"by": "source", "labels": pd.DataFrame({"source": ["a"] * count})})


@pytest.mark.parametrize("has_index", [False, True])
def test_a_windows_offset_counts_the_masked_prompt(tuned, lab, has_index):
    run, index = replay(tuned), None
    if has_index:
        TRAIN.to_parquet(path := lab.folder / "train.parquet")
        index = lab.run("index", "corpus=tokens", f"corpus.path={path}", "most=0").out
        run = rotelab.open_run({6: tuned / "base"}, path, np.arange(42)[::-1].reshape(6, 7), cache=lab.cache)
    config = ExtractionConfig(suffix=2, index=index)
    (prompts,) = draw_prompts(run, config, WindowsConfig("duplicates", lengths=[4])).sets
    places = prompts.tables[0][["document", "offset"]].to_numpy().tolist()
    assert [TRAIN[row]["input_ids"][at : at + 4] for row, at in places] == prompts.tokens.tolist()


def test_an_order_that_leaves_out_steps_says_what_its_controls_rest_on(tuned):
    def notes(steps):
        order = {"step": np.repeat(steps, 6), "sequence": range(6 * len(steps))}
        return " ".join(rotelab.open_run({4: tuned / "base"}, DISTINCT, order, cache=tuned / "cache").notes)

    assert "nothing for 2 of its 4 optimizer steps. The 28" in notes([2, 4]) and "nothing" not in notes([1, 2, 3, 4])


def test_a_log_without_total_flos_is_not_said_to_have_one_shape(tuned, monkeypatch):
    def without_flos(path):
        return {key: value for key, value in json.loads(path.read_text()).items() if key != "total_flos"}

    assert "cannot confirm" not in " ".join(replay(tuned).notes)
    monkeypatch.setattr("rotelab.runs.trainer_folder.read_json", without_flos)
    notes = " ".join(replay(tuned).notes)
    assert "has no total_flos" in notes and "one shape" not in notes


def test_skipping_a_step_that_is_not_there_is_refused(tuned, cache):
    for skip, left in [
        (2, [1, 3, 4, 5]),
        ("4:90:1", [1, 2, 3]),
        (range(4, 90), [1, 2, 3]),
        (np.array([1, 5]), [2, 3, 4]),
    ]:
        assert saved_model(tuned / "out", cache, skip=skip).steps == left
    assert saved_model(tuned / "out", cache, steps=[1, 2], skip=[5, "known_bad"]).steps == [1, 2]
    for skip in (20, [2, 20], "20:90:10"):
        with pytest.raises(InputError, match=r"model\.skip names step20.*It has step1, step2"):
            saved_model(tuned / "out", cache, skip=skip)
    with pytest.raises(InputError, match=r"leave model\.skip out"):
        saved_model(tuned / "base", cache, skip=2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_audit_refuses_a_half_precision_copy_of_another_step(tmp_path, cache, dtype):
    folder = save_run(tmp_path / "run", [0, 20])
    tiny_model("gpt2", 10).to(dtype).save_pretrained(folder / "step10")
    assert audit_checkpoints(str(folder), cache).metrics["checkpoints"] == 3
    tiny_model("gpt2", 20).to(dtype).save_pretrained(folder / "step5")
    with pytest.raises(InputError, match=r"step5 and step20 hold the same weights but for half precision.*\[5\]"):
        audit_checkpoints(str(folder), cache)


def test_held_out_numbers_beside_a_stream_of_ids_are_not_read_as_tokens(tuned, tmp_path, cache):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "train.npy", rng.integers(2, 97, 8 * 60))
    np.save(tmp_path / "numbers.npy", np.arange(40, 60))
    np.save(tmp_path / "stream.npy", rng.integers(2, 97, 8 * 10))
    for name, expected in [("numbers.npy", range(40, 60)), ("stream.npy", range(60, 70))]:
        given = {"held_out": tmp_path / name, "length": 8, "cache": cache.root}
        run = rotelab.open_run({4: tuned / "base"}, tmp_path / "train.npy", batch_size=10, **given)
        assert run.held_out.tolist() == list(expected)
