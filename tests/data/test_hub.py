import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from mock_hub import commit_of
from support import megatron_files

from rotelab import InputError
from rotelab.api.corpora import open_texts, text_at
from rotelab.data import pile
from rotelab.data.remote import RemoteSource
from rotelab.data.tokenized import tokenize_corpus
from rotelab.data.tokenizer import Tokenizer
from rotelab.runs.tokenizers import pretrained_tokenizer
from rotelab.storage import hub as client
from rotelab.storage.cache import Cache, read_json

SEQUENCES = np.arange(400).reshape(50, 8)
MODEL = {f"step{step}": {"config.json": b'{"step": %d}' % step} for step in range(7)}


@pytest.fixture
def waits(hub, monkeypatch):
    """Seconds waited, which pass at once on the mock's clock."""
    waited = []
    hub.clock = lambda: sum(waited)
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=waited.append))
    monkeypatch.setattr(time, "sleep", waited.append)  # The Hub's client waits for its own downloads.
    return waited


@pytest.fixture
def data_sets(hub, tmp_path, monkeypatch):
    """Points `datasets` at the mock too."""
    import datasets
    from huggingface_hub import HfFileSystem, hf_api

    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", hub.url)
    monkeypatch.setattr(datasets.config, "HUB_DATASETS_URL", hub.url + "/datasets/{repo_id}/resolve/{revision}/{path}")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)  # That service is at another address.
    monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
    yield
    HfFileSystem.clear_instance_cache()


def data_set(splits, listed):
    """Files named train-*, which the card's `configs` give these splits and its `dataset_info` another."""
    entries = "".join(f"  - split: {split}\n    path: data/train-{n}*\n" for n, split in enumerate(splits))
    card = (
        f"---\nconfigs:\n- config_name: default\n  data_files:\n{entries}"
        f"dataset_info:\n  features:\n  - name: text\n    dtype: string\n"
        f"  splits:\n  - name: {listed}\n    num_bytes: 1\n    num_examples: 1\n---\n"
    )
    tables = [pd.DataFrame({"text": [f"text of {split}"]}).to_parquet() for split in splits]
    return {
        "main": {"README.md": card.encode(), **{f"data/train-{n}.parquet": table for n, table in enumerate(tables)}}
    }


def validation_text(cache):
    return open_texts(text_at("some/text", "text", None), cache)


def test_used_up_quotas_are_waited_out(hub, cache, waits):
    hub.repos["model", "some/model"], hub.quotas = MODEL, {"api": 3, "resolvers": 3}
    commits = client.branches("some/model", cache)
    for name, files in MODEL.items():
        listing = client.model_listing("some/model", name, commits[name], cache)
        assert listing == {"commit": commit_of(files), "files": {"config.json": 11}}
    assert (waits, hub.refusals["api"]) == ([301, 301], 2)
    configs = [read_json(client.download("some/model", "config.json", commit, None)) for commit in commits.values()]
    assert configs == [{"step": step} for step in range(7)]
    assert hub.refusals["resolvers"]


def test_a_quota_that_never_returns_ends_in_an_error(hub, cache, waits):
    hub.repos["model", "some/model"], hub.quotas["api"] = MODEL, 0
    with pytest.raises(InputError, match=r"could not get the revisions of some/model.*429"):
        client.branches("some/model", cache)


def test_silence_and_server_errors_are_tried_again_but_not_for_ever(hub, cache, waits, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", 0.2)
    hub.repos["model", "some/model"], hub.api_faults = MODEL, ["silence", 503]
    assert list(client.branches("some/model", cache)) == list(MODEL)
    hub.api_faults = ["silence"] * 4
    with pytest.raises(InputError, match="timed out"):
        client.branches("some/model", cache)


@pytest.mark.parametrize(
    ("splits", "listed", "chosen"),
    [(["validation"], "train", "validation"), (["train"], "validation", "train"), (["train", "dev"], "train", "dev")],
)
def test_the_validation_split_is_found_whatever_the_card_lists(hub, cache, data_sets, waits, splits, listed, chosen):
    hub.repos["dataset", "some/text"], hub.quotas["api"] = data_set(splits, listed), 8
    assert [list(document) for document in validation_text(cache).documents()] == [[f"text of {chosen}"]]


def test_a_data_set_with_no_validation_split_asks_for_one(hub, cache, data_sets):
    hub.repos["dataset", "some/text"] = data_set(["train", "test"], "train")
    with pytest.raises(InputError, match=r"train, test: choose one with corpus\.validation_split="):
        validation_text(cache)


def test_one_online_run_lets_the_next_run_offline(hub, cache, data_sets, tmp_path, monkeypatch):
    from huggingface_hub import constants, snapshot_download

    Tokenizer.train(["text of validation"], 270).save(tmp_path)
    hub.repos["model", "some/model"] = MODEL | {
        "main": {file.name: file.read_bytes() for file in tmp_path.glob("tok*")}
    }
    hub.repos["dataset", "some/sequences"] = {"main": megatron_files(SEQUENCES, 300)}
    hub.repos["dataset", "some/text"] = data_set(["validation"], "train")
    sample = pd.DataFrame({"seq_idx": [-1, 1500], "input_ids": [[1, 2], [3, 4]]})
    hub.repos["dataset", pile.PAPER_SAMPLE] = {"main": {"data/train.parquet": sample.to_parquet()}}

    def run():
        commits, tokenizer = client.branches("some/model", cache), pretrained_tokenizer("some/model", cache)
        return [
            client.model_listing("some/model", "step1", commits["step1"], cache),
            client.model_listing("some/model", "main", None, cache),
            read_json(client.download("some/model", "config.json", commits["step1"], None)),
            RemoteSource("some/sequences", cache).take(np.array([37, 3])).array.tolist(),
            pile.paper_sample(pile.PYTHIA_ORDER, [0, 1, 2], cache)[1].tolist(),
            tokenizer.decode(tokenize_corpus(validation_text(cache), tokenizer, cache).document(0)),
        ]

    snapshot_download("some/model", endpoint=hub.url, max_workers=1)
    online, requests = run(), hub.requests.copy()
    assert online[2:] == [{"step": 1}, SEQUENCES[[37, 3]].tolist(), [[1, 2], [3, 4]], "text of validation"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert run() == online
    assert pretrained_tokenizer("some/model", Cache(tmp_path / "other")).size == 270  # From the Hub's own cache.
    for uncached in (
        lambda: client.branches("other/model", cache),
        lambda: client.model_listing("some/model", "step2", commit_of(MODEL["step2"]), cache),
        lambda: client.download("some/model", "config.json", commit_of(MODEL["step2"]), None),
        lambda: RemoteSource("some/sequences", cache).take(np.array([4])),
        lambda: tokenize_corpus(validation_text(cache), 300, cache),
    ):
        with pytest.raises(InputError, match=r"^HF_HUB_OFFLINE is set, and the cache does not hold"):
            uncached()
    assert hub.requests == requests
