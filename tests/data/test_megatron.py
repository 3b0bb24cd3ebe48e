import numpy as np
import pytest
from support import megatron_files, write_files

from rotelab import InputError
from rotelab.data import remote
from rotelab.data.megatron import Layout, index_maps_beside, open_megatron
from rotelab.data.remote import RemoteSource

SEQUENCES = np.random.default_rng(0).integers(0, 65_536, (300, 33))
IDS = np.array([299, 0, 15, 16, 17, 30, 151, 45], np.int32)  # Sequences 15, 30, 45 and 151 straddle shards.


def test_offsets_in_the_pile_do_not_overflow():
    layout = Layout((146_432_000, 2049), np.dtype("<u2"), {"0": 30 * 10**9, "1": 30 * 10**9})
    assert list(layout.spans(np.int32(7_320_644))) == [("0", 30 * 10**9 - 888, 30 * 10**9), ("1", 0, 3210)]


@pytest.mark.parametrize("shard_bytes", [None, 1000, 50])
@pytest.mark.parametrize("name", [".", "document", "document.idx", "document.bin"])
def test_local_sequences(tmp_path, shard_bytes, name):
    folder = write_files(tmp_path, megatron_files(SEQUENCES, shard_bytes))
    np.testing.assert_array_equal(open_megatron(folder / name).take(IDS).array, SEQUENCES[IDS])


@pytest.mark.parametrize("shard_bytes", [None, 7])
def test_documents_of_unequal_length_are_read_or_cut_but_are_no_order(tmp_path, shard_bytes):
    write_files(tmp_path, megatron_files(np.arange(20).reshape(4, 5), shard_bytes, lengths=[5, 0, 11, 4]))
    documents, cut = open_megatron(tmp_path), open_megatron(tmp_path, 6)
    assert (documents.shape, documents.lengths.tolist(), documents.is_documents) == ((4, 11), [5, 0, 11, 4], True)
    assert [ids.tolist() for ids in documents.take(np.array([3, 0, 1]))] == [[16, 17, 18, 19], [0, 1, 2, 3, 4], []]
    np.testing.assert_array_equal(cut.take(np.array([2, 0, 1])).array, np.arange(18).reshape(3, 6)[[2, 0, 1]])
    assert cut.is_documents
    assert cut.digest != documents.digest


@pytest.mark.parametrize(
    ("name", "is_ours"),
    [
        ("document_train_0_indexmap_96ns_16sl_1234s_packedpi_ac_shuffle_idx.npy", True),
        ("document/cache/GPTDataset_indices/3f2a-GPTDataset-train-shuffle_index.npy", True),
        ("3f2a-GPTDataset-train-document_index.npy", True),
        ("index-cache/3f2a_shuffle_idx.npy", True),
        ("other_train_indexmap_96ns_16sl_1234s_shuffle_idx.npy", False),
        ("9b-GPTDataset-train-shuffle_index.npy", False),
        ("held_out.npy", False),
    ],
)
def test_index_maps_are_found(tmp_path, name, is_ours):
    write_files(tmp_path, megatron_files(SEQUENCES))
    (tmp_path / "9b-GPTDataset-train-description.txt").write_text('{"dataset_path": "/data/other"}')
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).touch()
    for path in (tmp_path, tmp_path / "document", tmp_path / "document.bin"):
        assert index_maps_beside(path) == ([tmp_path / name] if is_ours else [])
        assert open_megatron(path).shape == SEQUENCES.shape


def test_a_missing_shard_is_refused(tmp_path):
    write_files(tmp_path, megatron_files(SEQUENCES, 1000))
    (tmp_path / "document-00003-of-00019.bin").unlink()
    with pytest.raises(InputError, match=r"lists 19,800 bytes of tokens, but its .bin files hold 18,800"):
        open_megatron(tmp_path)


@pytest.fixture
def source(hub, cache):
    hub.repos["dataset", "some/rows"] = {"main": megatron_files(SEQUENCES, 1000)}
    return RemoteSource("some/rows", cache)


def test_remote_sequences_are_fetched_exactly_and_once(hub, cache, source):
    np.testing.assert_array_equal(source.take(IDS[:5]).array, SEQUENCES[IDS[:5]])
    np.testing.assert_array_equal(RemoteSource("some/rows", cache).take(IDS).array, SEQUENCES[IDS])
    assert sum(size for name, size in hub.served if name.endswith(".bin")) == len(IDS) * 66


@pytest.mark.parametrize("faults", [[429], ["drop", "drop"]])
def test_passing_faults_are_waited_out(hub, source, faults):
    hub.faults = list(faults)
    np.testing.assert_array_equal(source.take(IDS).array, SEQUENCES[IDS])
    assert not hub.faults


@pytest.mark.parametrize(
    ("fault", "message"), [("whole", "ignored the Range header"), ("drop", "could not get sequences")]
)
def test_lasting_faults_are_errors(hub, source, monkeypatch, fault, message):
    monkeypatch.setattr(remote, "ATTEMPTS", 2)
    hub.faults = [fault] * 100
    with pytest.raises(InputError, match=message):
        source.take(IDS)


def test_a_shard_is_resolved_once_until_its_address_expires(hub, cache):
    sequences = np.random.default_rng(1).integers(0, 65_536, (800, 33))
    hub.repos["dataset", "some/more"], hub.page_size = {"main": megatron_files(sequences, 20_000)}, 2
    source, ids = RemoteSource("some/more", cache), np.arange(0, 800, 8)
    before = hub.resolves
    np.testing.assert_array_equal(source.take(ids).array, sequences[ids])
    assert (hub.resolves - before, hub.refusals["signed"]) == (3, 0)
    hub.signature += 1
    np.testing.assert_array_equal(source.take(ids + 2).array, sequences[ids + 2])
    assert hub.resolves - before == 6
