"""Somebody's run as a TrainingRun: an order is recorded, replayed or stated, and never assumed."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from finetuning import masked_loglik
from hypothesis import given, settings
from hypothesis import strategies as st
from support import greedy, megatron_files, save_run, tiny_model, write_files

import rotelab
from rotelab import InputError
from rotelab.data.cohorts import label_sequences
from rotelab.data.order import LoggedOrder, SequentialOrder, read_order
from rotelab.data.sequences import Sequences
from rotelab.data.sources import JoinedSource
from rotelab.data.tokenizer import Tokenizer

TOKENS = np.random.default_rng(0).integers(2, 97, (100, 12))
QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=40)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save_run(tmp_path_factory.mktemp("saved") / "pythia-70m-mine", [0, 5, 10])


@pytest.fixture(scope="module")
def trained(toy):
    return toy.run("train", *toy.settings).out


@QUICK
@given(st.lists(st.lists(st.integers(0, 11), min_size=1, max_size=4), min_size=2, max_size=9), st.data())
def test_an_order_and_its_cohorts_equal_a_walk_through_the_batches(batches, data):
    order = LoggedOrder(read_order(batches, 12).sample(frac=1, random_state=0), 12)
    steps = sorted(data.draw(st.sets(st.integers(0, len(batches)), min_size=2)))
    for step in steps:
        assert sorted(order.seen_by(step)) == sorted(n for batch in batches[:step] for n in batch)
    first_seen = {n: next((s for s in steps if any(n in batch for batch in batches[:s])), -1) for n in range(12)}
    table = label_sequences(order, steps, np.arange(12)).set_index("sequence")
    assert table["cohort"].fillna(-1).to_dict() == {n: step for n, step in first_seen.items() if step != steps[0]}
    assert table["exposures"].tolist() == [sum(batch.count(n) for batch in batches) for n in table.index]


@QUICK
@given(st.integers(1, 30), st.integers(1, 7), st.integers(0, 12))
def test_the_files_order_equals_its_own_table(count, batch_size, step):
    order = SequentialOrder(count, batch_size)
    listed, ids = LoggedOrder(order.table(), count), np.arange(count + 2)
    assert list(order.seen_by(step)) == list(listed.seen_by(step)) and order.last_step == listed.last_step
    np.testing.assert_array_equal(order.first_step(ids), listed.first_step(ids))
    np.testing.assert_array_equal(order.exposures(ids), listed.exposures(ids))
    assert order.has_digest(LoggedOrder(listed.table.query(f"step <= {step + 1}"), count).digest)
    assert not order.has_digest(LoggedOrder(listed.table.assign(sequence=ids[:count] + 1), count).digest)


@QUICK
@given(st.lists(st.integers(0, 99)))
def test_joined_sources_are_numbered_through(ids):
    joined = JoinedSource(Sequences.from_array(TOKENS[:60]), Sequences.from_array(TOKENS[60:]))
    assert list(map(list, joined.take(np.array(ids, int)))) == TOKENS[ids].tolist()


def test_a_toys_checkpoints_refuse_the_files_order_and_run_stands_for_both(toy, trained):
    line = ["model=hf", f"model.path={trained}/checkpoints", "corpus=tokens", f"corpus.path={trained}/rows.npy"]
    for stated in ([], ["corpus.order=sequential"]):
        assert "trained in another order" in toy.refusal("profile", *line, "corpus.batch_size=8", *stated)
    sample = ["sampler.rows=10", "sampler.held_out=10"]
    own, reopened = (toy.run("score", *source, *sample) for source in (toy.settings, [f"run={trained}"]))
    pd.testing.assert_frame_equal(reopened.table("panel"), own.table("panel"))
    assert reopened.metrics["learning_rate"] == pytest.approx(3e-3) and not reopened.metrics["work/rows_scored"]
    assert "stands for the model" in toy.refusal("score", f"run={trained}", "model=toy-m")
    assert "not a folder that train or a recorder wrote" in toy.refusal("score", f"run={trained}/checkpoints")


def test_a_trainers_folder_is_never_read_in_file_order_unasked(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "out")
    for step in (5, 10):
        state = {"global_step": step, "epoch": 8 * step / 100, "train_batch_size": 4}
        (folder / f"step{step}" / "trainer_state.json").write_text(json.dumps(state))
    for options, message in [
        ({"batch_size": 8}, "a Trainer shuffles"),
        ({"batch_size": 4, "order": "sequential"}, "shows about 8 of these 100"),
        ({}, "has no training_args.bin"),
    ]:
        with pytest.raises(InputError, match=message):
            rotelab.profile(rotelab.open_run(folder, TOKENS, cache=tmp_path, **options))
    assert rotelab.open_run(folder, TOKENS, "sequential", 8, cache=tmp_path).seen_by(5) == range(40)


@pytest.mark.parametrize(
    "beside", ["document_train_indexmap_80ns_11sl_1234s_shuffle_idx.npy", "a1-GPTDataset-train-shuffle_index.npy"]
)
def test_a_megatron_file_with_index_maps_or_documents_is_no_order(saved, tmp_path, beside):
    write_files(tmp_path, megatron_files(TOKENS) | {beside: b""})
    with pytest.raises(InputError, match="Megatron shuffled it"):
        rotelab.open_run(saved, tmp_path / "document.bin", batch_size=4, cache=tmp_path)
    assert rotelab.open_run(saved, tmp_path / "document.bin", "sequential", 4, cache=tmp_path).seen_by(5) == range(20)
    write_files(tmp_path, megatron_files(TOKENS, lengths=[11, 13] * 50))
    with pytest.raises(InputError, match="holds documents"):
        rotelab.open_run(saved, tmp_path / "document.bin", "sequential", 4, length=12, cache=tmp_path)


def test_a_name_gives_no_learning_rate_and_no_order(saved, tmp_path):
    run = rotelab.open_run(saved, TOKENS, batch_size=4, cache=tmp_path)
    assert run.learning_rate is None and "learning_rate" not in run.metrics
    with pytest.raises(InputError, match="nothing says when"):
        rotelab.profile(rotelab.open_run(saved, TOKENS, cache=tmp_path))


def test_a_toys_tokenizer_is_part_of_its_run(tmp_path):
    np.save(tmp_path / "rows.npy", TOKENS)
    keys = []
    for text in ("aaaa aa", "bbbb bb"):
        (tmp_path / text).mkdir()
        Tokenizer.train([text], 258).save(tmp_path / text)
        corpus = {"name": "tokens", "path": str(tmp_path / "rows.npy"), "tokenizer": str(tmp_path / text)}
        keys.append(rotelab.make_run("toy-xs", corpus, {"steps": 2, "held_out": 0}, cache=tmp_path).retraining.spec.key)
    assert keys[0] != keys[1]


def test_duplicates_are_sampled_and_counted_among_what_the_checkpoint_had_seen(saved, lab):
    tokens = TOKENS.copy()
    tokens[[3, 30, 60, 61, 62]] = tokens[0]
    np.save(lab.folder / "rows.npy", tokens)
    np.save(lab.folder / "other.npy", tokens[::-1])
    own, other = (
        lab.run("index", "corpus=tokens", f"corpus.path={lab.folder}/{n}.npy", "most=0").out for n in ("rows", "other")
    )
    line = ["extract", f"model.path={saved}", f"corpus.path={lab.folder}/rows.npy", "corpus.batch_size=4", "suffix=4"]
    table = lab.run(*line, "sampler=duplicates", f"index={own}").table("extraction")
    assert sorted(table["document"]) == sorted(set(range(40)) - {3, 30})
    assert table.set_index("document")["duplicates"].loc[[0, 1]].tolist() == [3, 1]
    assert "another corpus" in lab.refusal(*line, "sampler=uniform", f"index={other}")

    run = rotelab.open_run(saved, tokens, [[0, 1], [3, 0]] * 5, cache=lab.cache)
    table = rotelab.extract(run, suffix=4, checkpoints=[5], sampler="uniform", index=own).extraction
    assert table.set_index("sequence")["duplicates"].to_dict() == {0: 7, 1: 3, 3: 7}


def test_padding_is_neither_scored_nor_tried(saved, tmp_path):
    lengths = np.random.default_rng(1).integers(4, 13, 100)
    padded = np.where(np.arange(12) < lengths[:, None], TOKENS, 1)
    padded[::2] = [np.roll(row, 12 - length) for row, length in zip(padded[::2], lengths[::2], strict=True)]
    np.save(tmp_path / "rows.npy", padded)
    run = rotelab.open_run(saved, tmp_path / "rows.npy", batch_size=4, cache=tmp_path)
    last, model = rotelab.profile(run, outcomes=["loglik"]).panel.query("step == 10"), tiny_model("gpt2", seed=10)
    expected = [masked_loglik(model, row[:length], length - 1) for row, length in zip(TOKENS, lengths, strict=True)]
    np.testing.assert_allclose(last["loglik"], expected, atol=1e-4)
    tried = rotelab.extract(run, suffix=2, sampler={"name": "uniform", "lengths": [6]}).extraction
    assert tried["sequence"].tolist() == np.flatnonzero(lengths[:40] >= 6).tolist()
    assert (tried["offset"] + 6 <= lengths[tried["sequence"]]).all()

    np.save(tmp_path / "rows.npy", np.where(padded == 1, 0, padded))  # The model's end token.
    with pytest.raises(InputError, match=r"corpus\.padding=0"):
        rotelab.open_run(saved, tmp_path / "rows.npy", batch_size=4, cache=tmp_path)
    stated = rotelab.open_run(saved, tmp_path / "rows.npy", batch_size=4, padding=0, cache=tmp_path)
    assert stated.sequences.take(np.arange(100)).lengths.tolist() == lengths.tolist()


def test_answers_are_tried_after_their_prompts_for_trained_and_held_out_examples(saved, tmp_path):
    model, made = tiny_model("gpt2", seed=10), []
    for number, row in enumerate(TOKENS[:52]):
        context = 2 + number % 5
        ids = greedy(model, row[None, :context], 2 + number % 3)[0]
        ids[-1] += number % 4 != 0 if number < 40 else number != 44
        made.append({"input_ids": (ids % 97).tolist(), "labels": [-100] * context + (ids[context:] % 97).tolist()})
    result = rotelab.extract(rotelab.open_run(saved, made[:40], batch_size=4, held_out=made[40:], cache=tmp_path))
    table = result.extraction.set_index("sequence").sort_index()
    assert table.index[table["extractable"]].tolist() == [*range(0, 40, 4), 44]
    assert table["trained"].tolist() == [True] * 40 + [False] * 12
    assert table["context"].tolist() == [2 + number % 5 for number in range(52)]
    assert result.rates.set_index("by").loc[["overall", "held_out"], "rate"].tolist() == [1 / 4, 1 / 12]


def test_masked_tokens_enter_no_count(lab):
    examples = [{"input_ids": [5, 6, 7, 8, 5, 6, 9, 9], "labels": [-100, -100, 7, 8, -100, -100, 9, 9]}] * 2
    pd.DataFrame(examples).to_parquet(lab.folder / "train.parquet")
    index = lab.run("index", "corpus=tokens", f"corpus.path={lab.folder}/train.parquet", "most=0").out / "index"
    assert rotelab.SuffixIndex.load(index).count_many([[5, 6], [7, 8], [8, 9], [9, 9]]).tolist() == [0, 2, 0, 2]
