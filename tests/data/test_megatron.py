import numpy as np
import pytest
from support import megatron_files, write_files

from rotelab import InputError
from rotelab.data import remote
from rotelab.data.megatron import Layout, MegatronSource
from rotelab.data.remote import RemoteSource

ROWS = np.random.default_rng(0).integers(0, 65_536, (300, 33))
IDS = np.array([299, 0, 15, 16, 17, 30, 151, 45], np.int32)  # Rows 15, 30, 45 and 151 straddle shards.


def test_offsets_in_the_pile_do_not_overflow():
    layout = Layout((146_432_000, 2049), np.dtype("<u2"), {"0": 30 * 10**9, "1": 30 * 10**9})
    assert list(layout.spans(np.int32(7_320_644))) == [("0", 30 * 10**9 - 888, 30 * 10**9), ("1", 0, 3210)]


@pytest.mark.parametrize("shard_bytes", [None, 1000, 50])
@pytest.mark.parametrize("name", [".", "document", "document.idx", "document.bin"])
def test_local_rows(tmp_path, shard_bytes, name):
    folder = write_files(tmp_path, megatron_files(ROWS, shard_bytes))
    np.testing.assert_array_equal(MegatronSource(folder / name).take(IDS).array, ROWS[IDS])


def test_documents_are_not_taken_for_rows(tmp_path):
    write_files(tmp_path, megatron_files(np.zeros((3, 6)), lengths=[5, 9, 4]))
    with pytest.raises(InputError, match=r"unequal lengths.*pythia-preshuffled"):
        MegatronSource(tmp_path)


def test_a_missing_shard_is_refused(tmp_path):
    write_files(tmp_path, megatron_files(ROWS, 1000))
    (tmp_path / "document-00003-of-00019.bin").unlink()
    with pytest.raises(InputError, match=r"lists 19,800 bytes of rows, but its .bin files hold 18,800"):
        MegatronSource(tmp_path)


@pytest.fixture
def rows(hub, cache):
    hub.repos["dataset", "some/rows"] = {"main": megatron_files(ROWS, 1000)}
    return RemoteSource("some/rows", cache)


def test_remote_rows_are_fetched_exactly_and_once(hub, cache, rows):
    np.testing.assert_array_equal(rows.take(IDS[:5]).array, ROWS[IDS[:5]])
    np.testing.assert_array_equal(RemoteSource("some/rows", cache).take(IDS).array, ROWS[IDS])
    assert sum(size for name, size in hub.served if name.endswith(".bin")) == len(IDS) * 66


@pytest.mark.parametrize("faults", [[429], ["drop", "drop"]])
def test_passing_faults_are_waited_out(hub, rows, faults):
    hub.faults = list(faults)
    np.testing.assert_array_equal(rows.take(IDS).array, ROWS[IDS])
    assert not hub.faults


@pytest.mark.parametrize(("fault", "message"), [("whole", "ignored the Range header"), ("drop", "could not get rows")])
def test_lasting_faults_are_errors(hub, rows, monkeypatch, fault, message):
    monkeypatch.setattr(remote, "ATTEMPTS", 2)
    hub.faults = [fault] * 100
    with pytest.raises(InputError, match=message):
        rows.take(IDS)


def test_a_signed_address_is_reused_until_it_expires(hub, rows):
    hub.redirects, hub.resolves = True, 0
    for row in (1, 3, 5):
        np.testing.assert_array_equal(rows.take(np.array([row])).array, ROWS[[row]])
    assert hub.resolves == 1
    hub.faults = [403]
    np.testing.assert_array_equal(rows.take(np.array([7])).array, ROWS[[7]])
    assert hub.resolves == 2
