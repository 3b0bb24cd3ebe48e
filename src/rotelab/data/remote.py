"""Single rows of a Megatron data set on the Hub, read by HTTP range and kept in the cache."""

import threading
from collections.abc import Iterator
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np
from huggingface_hub import HfApi, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

from rotelab.data.megatron import read_layout
from rotelab.data.sequences import KEY, Sequences
from rotelab.errors import InputError, require
from rotelab.progress import progress
from rotelab.storage.cache import Cache, digest
from rotelab.storage.hub import hub_errors
from rotelab.storage.score_cache import ScoreCache

CONNECTIONS = 8
ATTEMPTS = 4
LONGEST_RUN = 256  # Adjacent rows that one request may fetch.
LENGTHS_CHECKED = 64  # The index itself has gigabytes. The shards' total size checks the rest.


class RemoteSource:
    def __init__(self, repo: str, cache: Cache) -> None:
        self.repo = repo
        self._signed: dict[str, str] = {}
        self._given_up = threading.Event()
        with hub_errors(f"the data set {repo}"):
            api = HfApi()
            self._endpoint = api.endpoint
            self.commit = api.dataset_info(repo).sha
            listing = api.list_repo_tree(repo, repo_type="dataset")
            sizes = {entry.path: entry.size for entry in listing if hasattr(entry, "size")}
            indexes = [name for name in sizes if name.endswith(".idx")]
            require(len(indexes) == 1, f"{repo} must hold one .idx file, but it holds {len(indexes)}")
            self.layout = read_layout(indexes[0], sizes, self._read, LENGTHS_CHECKED)
        self.shape = self.layout.shape
        self.digest = digest([repo, self.commit, sizes])
        self._ledger = ScoreCache(cache.path("rows", self.digest))
        self._lock = cache.lock("rows", self.digest)

    def missing(self, ids: np.ndarray) -> np.ndarray:
        return np.sort(ids[self._ledger.missing(_keys(ids))])

    def take(self, ids: np.ndarray) -> Sequences:
        with self._lock, self._ledger.recording() as record:
            for run, rows in self._fetch(self.missing(ids)):
                record(_keys(run), rows)
        return Sequences.from_array(self._ledger.lookup(_keys(ids))[1].reshape(len(ids), self.shape[1]))

    def _fetch(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if not len(ids):
            return
        runs = np.split(ids, np.flatnonzero((np.diff(ids) > 1) | (ids[1:] % LONGEST_RUN == 0)) + 1)
        self._given_up.clear()
        # Its threads are daemons, so a job that is told to stop does not sit out a rate limit first.
        with ThreadPool(CONNECTIONS) as pool, progress("Fetching rows", len(ids)) as advance:
            try:
                with hub_errors(f"rows of {self.repo}"):
                    for run, rows in pool.imap_unordered(self._read_run, runs):
                        yield run, rows
                        advance(len(run))
            finally:
                self._given_up.set()

    def _read_run(self, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return run, self.layout.read(self._read, run[0], len(run))

    def _read(self, name: str, start: int, stop: int) -> bytes:
        """The Hub's client waits out rate limits and retries a request, but not a body that breaks off."""
        for attempt in range(ATTEMPTS - 1):
            try:
                return self._request(name, start, stop)
            except InputError:
                raise
            except Exception:
                self._signed.pop(name, None)
                if self._given_up.wait(attempt):
                    raise
        return self._request(name, start, stop)

    def _request(self, name: str, start: int, stop: int) -> bytes:
        wanted = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        # The Hub redirects to a signed address. Going straight there spares its quota of requests.
        if signed := self._signed.get(name):
            with get_session().stream("GET", signed, headers=wanted, timeout=60) as response:
                return self._body(response, name, start, stop)
        url = hf_hub_url(self.repo, name, repo_type="dataset", endpoint=self._endpoint)
        headers = build_hf_headers() | wanted
        with http_stream_backoff("GET", url, headers=headers, follow_redirects=True, timeout=60) as response:
            commit = [*response.history, response][0].headers.get("X-Repo-Commit", self.commit)
            require(commit == self.commit, f"{self.repo} changed while it was being read: run the command again")
            body = self._body(response, name, start, stop)
            if response.history:
                self._signed[name] = str(response.url)
            return body

    def _body(self, response: Any, name: str, start: int, stop: int) -> bytes:
        hf_raise_for_status(response)
        require(
            response.status_code == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {start}-"),
            f"the server ignored the Range header for {name} of {self.repo}, so single rows cannot be read. "
            "Check any proxy or HF_ENDPOINT, or download the shards and set corpus.path=",
        )
        body = response.read()
        if len(body) != stop - start:
            raise OSError(f"asked for {stop - start} bytes of {name}, and got {len(body)}")
        return body


def _keys(ids: np.ndarray) -> np.ndarray:
    return np.asarray(ids, ">u8").view("S8").astype(KEY)
