"""Megatron's, PolyPythias' and OLMo's orders, held to what the makers' own loaders served."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_hub import MockWeb
from support import GOLDEN, megatron_files, read_files, tiny_model, whole_logits_scores, write_files

import rotelab
from rotelab import InputError
from rotelab.data import index_maps, megatron_documents, olmo
from rotelab.data.cohorts import sample_cohorts
from rotelab.data.order import SequentialOrder
from rotelab.runs.megatron import training_documents
from rotelab.settings.sampler import CohortsConfig

MEGATRON, OLMO = GOLDEN / "megatron", GOLDEN / "olmo"
PARTS = [str(OLMO / f"part-{number}.npy") for number in (1, 0, 2)]
OLMO_KEYS = {"name": "olmo", "paths": PARTS, "seed": 34521, "length": 16, "batch_size": 8, "flavor": "olmo-core"}
STEPS = (0, 10, 20)
WHOLE = ["sampler.rows=1000", "sampler.held_out=1000", "estimator.outcome=loglik"]


def model_at(step, **shape):
    return tiny_model(seed=step, vocabulary=200, **shape)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    for step in (*STEPS, 1, 40):
        model_at(step).save_pretrained(folder / f"step{step}")
    return folder


@pytest.fixture
def opened(checkpoints, tmp_path):
    def make(corpus, steps=STEPS):
        model = {"name": "hf", "path": str(checkpoints), "steps": list(steps)}
        return rotelab.make_run(model, corpus, cache=tmp_path / "cache")

    return make


def everything(run):
    return run.sequences.take(np.arange(run.sequences.shape[0])).array


def assert_profiled(finished, served, batch_size, controls):
    """The panel has the served sequences' own scores, each in the cohort of its position."""
    panel = finished.table("panel").query("step == 20")
    positions, trained = panel["sequence"].to_numpy(), panel["cohort"].notna()
    np.testing.assert_allclose(panel["loglik"], whole_logits_scores(model_at(20), served[positions])[:, 0], atol=1e-5)
    assert positions[trained].tolist() == list(range(20 * batch_size))
    assert (panel["batch"][trained] == positions[trained] // batch_size + 1).all()
    assert (panel["cohort"][trained] == 10 * (positions[trained] // (10 * batch_size) + 1)).all()
    assert positions[~trained].tolist() == list(controls)
    return panel


def plain_order(documents, length, samples, seed):
    """GPT-NeoX's rule, one token at a time."""
    epochs = next(count for count in range(1, 10**4) if (count * sum(map(len, documents)) - 1) // length >= samples)
    generator, listed = np.random.RandomState(seed), np.array(list(range(len(documents))) * epochs)
    generator.shuffle(listed)
    stream = [token for number in listed for token in documents[number]]
    sequences = np.array([stream[start : start + length + 1] for start in range(0, len(stream) - length, length)])
    return sequences[generator.permutation(len(sequences))]


def pair(documents, **options):
    return megatron_files(np.concatenate(documents)[None], lengths=list(map(len, documents)), **options)


@pytest.mark.parametrize(
    ("answer", "batch_size", "keys", "note"),
    [
        ("one_epoch", 12, ["seed=1234", "length=16", "samples=256"], "own place"),
        ("one_epoch", 12, [f"maps={MEGATRON}/one_epoch_maps"], "own place"),
        ("last_epoch_apart", 24, ["seed=7", "length=16", "samples=480", "flavor=megatron"], "shuffled apart"),
        ("three_epochs", 35, ["seed=99", "length=16", "samples=704", "flavor=megatron"], "3 epochs"),
    ],
)
def test_a_profile_scores_what_megatron_served(lab, checkpoints, answer, batch_size, keys, note):
    corpus = [f"corpus.{key}" for key in (f"path={MEGATRON}/corpus", f"batch_size={batch_size}", *keys)]
    finished = lab.run(
        "profile", f"model.path={checkpoints}", "model.steps=0:20:10", "corpus=megatron", *corpus, *WHOLE
    )
    served = np.load(MEGATRON / f"{answer}.npy")
    end = 252 if "samples=256" in keys else 20 * batch_size
    assert_profiled(finished, served, batch_size, range(end, len(served)))
    assert note in " ".join(finished.summary["notes"])


def test_controls_come_from_the_epochs_that_were_shuffled_with_the_cohorts(opened):
    keys = {"name": "megatron", "path": f"{MEGATRON}/corpus", "seed": 7, "length": 16, "samples": 480, "batch_size": 8}
    assert opened(keys | {"flavor": "megatron"}).held_out == range(160, 339)
    assert opened(keys | {"flavor": "neox"}).held_out == range(480, 678)
    with pytest.raises(InputError, match="different orders"):
        opened(keys)


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=30).filter(lambda sizes: sum(sizes) > 1), st.data())
def test_any_corpus_gives_the_plain_rules_order(tmp_path_factory, sizes, data):
    length, samples, seed = (data.draw(st.integers(*limits)) for limits in ((2, 9), (1, 60), (0, 2**32 - 1)))
    documents = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    folder = write_files(tmp_path_factory.mktemp("pair"), pair(documents, shard_bytes=14))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index_maps, "BLOCK", 5)
        patch.setattr(megatron_documents, "STRIDE", 4)
        cache = index_maps.Cache(folder / "cache")
        stream = index_maps.Stream.for_samples(range(len(sizes)), sum(sizes), length, samples, "neox")
        source = index_maps.seeded_source(megatron_documents.open_documents(str(folder), cache), stream, seed, cache)
        ours = source.take(np.arange(source.shape[0])).array
    np.testing.assert_array_equal(ours, plain_order(documents, length, samples, seed))


def test_the_trainers_round_a_split_in_their_own_ways():
    assert [len(training_documents(10, [1, 1, 1], flavor)) for flavor in ("megatron", "neox")] == [3, 4]
    assert training_documents(1000, "969, 30, 1", "neox") == range(969)


def test_a_blend_comes_from_its_maps(opened):
    keys = {"name": "megatron", "path": f"{MEGATRON}/blend", "maps": f"{MEGATRON}/blend/maps", "batch_size": 4}
    run = opened(keys)
    np.testing.assert_array_equal(everything(run), np.load(MEGATRON / "blend" / "served.npy"))
    assert list(run.sequence_columns(np.arange(10))["source"]).count("web") == 7
    member = next((MEGATRON / "blend" / "maps").glob("*GPTDataset-train-shuffle_index.npy"))
    with pytest.raises(InputError, match="one corpus of a blend"):
        opened(keys | {"maps": str(member)})


@pytest.fixture
def neox(tmp_path):
    """The golden corpus, with its maps beside it under GPT-NeoX's names."""
    stem = "corpus_train_0_indexmap_258ns_16sl_1234s_packedpi_ac_"
    for path, name in zip(sorted((MEGATRON / "one_epoch_maps").iterdir()), ("doc", "sample", "shuffle"), strict=True):
        shutil.copyfile(path, tmp_path / f"{stem}{name}_idx.npy")
    for ending in ("bin", "idx"):
        shutil.copyfile(MEGATRON / f"corpus.{ending}", tmp_path / f"corpus.{ending}")
    return {"name": "megatron", "path": str(tmp_path / "corpus"), "batch_size": 8}


def test_maps_beside_the_corpus_are_used_and_held_to_the_settings(opened, neox, tmp_path):
    np.testing.assert_array_equal(everything(opened(neox)), np.load(MEGATRON / "one_epoch.npy"))
    for keys, message in [
        ({"seed": 1234, "length": 16, "samples": 256, "split": [9, 1, 0]}, "but another order"),
        ({"batch_size": 16}, "had seen 320 sequences, but training asked for 258"),
        ({"length": 17}, "another seed, length"),
        ({"seed": 1, "length": 16, "samples": 256}, "are of another seed"),
        ({"maps": f"{MEGATRON}/one_epoch_maps", "seed": 1}, "not made with seed 1"),
        ({"maps": f"{MEGATRON}/one_epoch_maps", "length": 17}, "for a length of 16"),
    ]:
        with pytest.raises(InputError, match=message):
            opened(neox | keys)
    (tmp_path / "other_train_1_indexmap_99ns_16sl_1234s_doc_idx.npy").touch()
    with pytest.raises(InputError, match="blended several"):
        opened(neox)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("shuffle", lambda values: np.where(np.arange(len(values)) > 30, 0, values), "not a permutation"),
        ("doc", lambda values: np.roll(values, 1), "do not fit"),
        ("doc", lambda values: values + 1, "it has 200 documents"),
        ("sample", lambda values: values[:-1], "shapes"),
    ],
)
def test_damaged_maps_are_refused(opened, neox, tmp_path, name, damage, message):
    (path,) = tmp_path.glob(f"*_{name}_idx.npy")
    np.save(path, damage(np.load(path)))
    with pytest.raises(InputError, match=message):
        opened(neox)


def test_a_pair_on_a_server_is_read_by_range(opened, hub):
    files = {f"tokens/corpus.{ending}": (MEGATRON / f"corpus.{ending}").read_bytes() for ending in ("bin", "idx")}
    hub.repos["dataset", "some/corpus"] = {"main": files}
    keys, ids = {"name": "megatron", "seed": 1234, "length": 16, "samples": 256, "batch_size": 8}, np.array([300, 2])
    with MockWeb(files) as web:
        for server, root in ((hub, "hf://datasets/some/corpus"), (web, web.url)):
            run = opened(keys | {"path": f"{root}/tokens/corpus"})
            np.testing.assert_array_equal(run.sequences.take(ids).array, np.load(MEGATRON / "one_epoch.npy")[ids])
            assert sum(size for name, size in server.served if name.endswith(".bin")) == 2 * 17 * 2


def test_a_billion_positions_are_sampled_without_being_listed():
    order = SequentialOrder(512 * 1000, 512)
    small, large = (
        sample_cohorts(order, [0, 1000], CohortsConfig(rows=5, held_out=count), 0, range(order.count, 10**12))
        for count in (50, 100)
    )
    assert set(small["sequence"]) < set(large["sequence"]) and large["cohort"].isna().sum() == 100


@pytest.fixture
def polypythias(hub, checkpoints):
    rng = np.random.default_rng(0)
    documents = [rng.integers(2, 200, size) for size in rng.integers(1, 40, 90)]
    branches = {f"step{step}": read_files(checkpoints / f"step{step}") for step in STEPS}
    for variant in ("", "-seed1", "-seed2"):
        hub.repos["model", f"EleutherAI/pythia-70m{variant}"] = branches
    files = pair(documents, shard_bytes=500, prefix="pile_20B_tokenizer_text_document")
    hub.repos["dataset", "EleutherAI/pythia_pile_idxmaps"] = {"main": files}
    preshuffled = megatron_files(plain_order(documents, 16, 80, 1234)[:80], 1000)
    hub.repos["dataset", "EleutherAI/pile-standard-pythia-preshuffled"] = {"main": preshuffled}
    return documents


def test_polypythias_are_seeds_of_one_setting(lab, hub, polypythias):
    line = ["model=pythia", "corpus.batch_size=4", *WHOLE]
    sweep = lab.run("profile", "-m", *line, "model.seed=1234,2")
    for job, seed in enumerate((1234, 2)):
        served = plain_order(polypythias, 16, 80, seed)
        assert_profiled(type(sweep)(sweep.out / str(job), 0, "", ""), served, 4, range(80, len(served)))
    assert "differ in the seeds" in " ".join(rotelab.compare([sweep.out / "0", sweep.out / "1"]).findings)
    assert not any(hub.refusals.values()) and hub.resolves < 80
    assert sum(size for name, size in hub.served if name.endswith("text_document.idx")) == 34 + 4 * 90
    hub.served.clear()
    assert lab.run("score", *line, "model.seed=2").metrics["work/rows_scored"] == 0 and not hub.served


def test_local_documents_serve_every_seed(hub, polypythias, tmp_path):
    corpus = {"path": str(write_files(tmp_path / "documents", pair(polypythias))), "batch_size": 4}
    del hub.repos["dataset", "EleutherAI/pythia_pile_idxmaps"]
    for seed in (1234, 1):
        run = rotelab.make_run({"name": "pythia", "seed": seed}, corpus, cache=tmp_path / "cache")
        np.testing.assert_array_equal(everything(run), plain_order(polypythias, 16, 80, seed))
    with pytest.raises(InputError, match="another seed"):
        run.check_peer("EleutherAI/pythia-160m-seed2")


def test_a_rebuild_that_misses_the_published_order_is_refused(lab, hub, polypythias):
    other = megatron_files(plain_order(polypythias, 16, 80, 1)[:80])
    hub.repos["dataset", "EleutherAI/pile-standard-pythia-preshuffled"] = {"main": other}
    for key in ("model.seed=1", "corpus.never_trained=true"):
        assert "no rebuilt order can be trusted" in lab.refusal("profile", "model=pythia", "corpus.batch_size=4", key)
    assert "model.size must be" in lab.refusal("profile", "model=pythia", "model.seed=1", "model.size=1b")


def test_a_profile_scores_what_olmo_core_served(lab, checkpoints):
    corpus = [f"corpus.{key}={value}" for key, value in OLMO_KEYS.items() if key != "name"]
    finished = lab.run("profile", f"model.path={checkpoints}", "model.steps=0:20:10", "corpus=olmo", *corpus, *WHOLE)
    served = np.load(OLMO / "served.npy")
    panel = assert_profiled(finished, served, 8, range(160, 232))
    for position, source in zip(panel["sequence"], panel["source"], strict=True):
        assert served[position].astype("<u4").tobytes() in (OLMO / source).read_bytes()


def test_the_older_trainer_counts_epochs_from_zero(opened):
    two_epochs = opened(OLMO_KEYS | {"flavor": "olmo", "seed": 34521}, [0, 40])
    np.testing.assert_array_equal(everything(two_epochs)[232:], np.load(OLMO / "served.npy"))
    assert two_epochs.held_out is None and "after step 29" in two_epochs.notes[-2]


def test_olmo_ids_of_a_wider_type_are_refused(opened):
    with pytest.raises(InputError, match=r"ids of uint16.*wider"):
        opened(OLMO_KEYS | {"dtype": "uint16"}).sequences.take(np.arange(4))


def test_an_olmo_config_may_refer_to_its_own_keys(opened, tmp_path):
    def from_config(**data):
        data = {"paths": [f"${{home}}/part-{n}.npy" for n in (1, 0, 2)], "memmap_dtype": "uint32"} | data
        config = {"home": str(OLMO), "seed": 34522, "global_train_batch_size": 8, "data": data, "loop": "${loop}"}
        (tmp_path / "olmo.yaml").write_text(
            json.dumps(config | {"model": {"max_sequence_length": OLMO_KEYS["length"]}})
        )
        return opened({"name": "olmo", "config": str(tmp_path / "olmo.yaml")})

    np.testing.assert_array_equal(everything(from_config(seed="${seed}")), np.load(OLMO / "served.npy"))
    for data in ({"seed": "${oc.env:SEED}"}, {"seed": "${loop}"}, {"paths": "${path.glob:*}"}, {"paths": ["${no}/a"]}):
        with pytest.raises(InputError, match=r"only the trainer can fill in \$\{"):
            from_config(**data)
    np.save(tmp_path / "saved.npy", np.arange(999, dtype="<u4"))
    with pytest.raises(InputError, match=r"saved\.npy has the header that np\.save writes"):
        from_config(paths=[str(tmp_path / "saved.npy")])


def test_olmo_cores_config_gives_its_groups_and_its_mix(opened, tmp_path):
    ids = np.arange(45, dtype="<u4")
    folder = tmp_path / "data" / "allenai" / "dolma3-tokenizer"
    write_files(folder, {"a.npy": ids[:27].tobytes(), "b.npy": ids[27:].tobytes()})
    (tmp_path / "mix.txt").write_text("# A comment\nweb,data/{TOKENIZER}/a.npy\n\ncode,data/{TOKENIZER}/b.npy\n")
    dataset = {"sequence_length": 4, "mix": "OLMo-mix-0625-official", "tokenizer": {"vocab_size": 100_278}}
    keys = {"name": "olmo", "config": str(tmp_path / "config.json"), "paths": str(tmp_path / "mix.txt")}
    for target, served in ((None, [5, 9, 8, 4, 0, 6, 1, 2]), (8, [0, 1, 2, 3, 4, 5, 8, 9])):
        loader = {"seed": 34521, "global_batch_size": 16}
        config = {"dataset": dataset | {"max_target_sequence_length": target}, "data_loader": loader}
        (tmp_path / "config.json").write_text(json.dumps(config, indent="\t"))
        run = opened(keys, [0, 1])
        assert everything(run)[:, 0].tolist() == [4 * number + 3 * (number > 5) for number in served]
        assert list(run.sequence_columns(np.arange(8))["source"]) == [["web", "code"][number > 5] for number in served]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"epoch_steps": 30}, "epoch of 29 optimizer steps"),
        ({"flavor": None}, "needs corpus.flavor"),
        ({"dtype": "uint64"}, "not whole ids"),
        ({"paths": ["s3://bucket/part.npy"]}, "cannot be read"),
        ({"config": str(MEGATRON / "corpus.idx")}, "cannot be read as the config"),
    ],
)
def test_an_olmo_order_that_cannot_be_confirmed_is_refused(opened, keys, message):
    with pytest.raises(InputError, match=message):
        opened(OLMO_KEYS | keys)


def test_another_generator_is_refused(cache, monkeypatch):
    monkeypatch.setattr(np.random, "PCG64", np.random.Philox)
    with pytest.raises(InputError, match="shuffles in another way"):
        olmo.cached_permutation(100, 0, cache)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 1), min_size=8, max_size=40), st.integers(1, 3), st.integers(3, 5))
def test_the_filter_finds_every_repeated_pattern(ids, longest, count):
    def repeats(start, period):
        pieces = [ids[at : at + period] for at in range(start, start + period * count, period)]
        return len(pieces[-1]) == period and all(left == right for left, right in pairwise(pieces))

    expected = any(repeats(start, period) for start in range(len(ids)) for period in range(1, longest + 1))
    assert olmo.is_repetitive(np.array([ids]), 1, longest, count).item() == expected
