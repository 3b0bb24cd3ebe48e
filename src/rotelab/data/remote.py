"""Single sequences of a Megatron data set on the Hub, read by HTTP range and kept in the cache."""

import threading
from collections.abc import Iterator
from multiprocessing.pool import ThreadPool
from typing import Any
from urllib.parse import urljoin, urlsplit

import numpy as np
from huggingface_hub import get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from rotelab.data.megatron import Layout, read_layout
from rotelab.data.sequences import KEY, Sequences
from rotelab.errors import InputError, require
from rotelab.progress import progress
from rotelab.storage import hub
from rotelab.storage.cache import Cache, digest
from rotelab.storage.score_cache import ScoreCache

CONNECTIONS = 8
ATTEMPTS = 4
MOST_REDIRECTS = 5
LONGEST_RUN = 256  # Adjacent sequences that one request may fetch.
LENGTHS_CHECKED = 64  # The index itself has gigabytes. The shards' total size checks the rest.


class RemoteFiles:
    """Byte ranges of a data set's files at one commit. Threads may share it."""

    def __init__(self, repo: str, commit: str) -> None:
        self.repo, self.commit = repo, commit
        self.given_up = threading.Event()  # Once set, a failed read is not tried again.
        self._addresses: dict[str, tuple[str, dict[str, str]]] = {}  # A URL, and the headers that it needs.
        self._resolving = threading.Lock()

    def read(self, name: str, start: int, stop: int) -> bytes:
        """Reads a file from byte `start` to before `stop`, again if the body breaks off or the address expires."""
        attempt = 0
        while True:
            with self._resolving:
                if name not in self._addresses:
                    self._addresses[name] = self._resolve(name)
                address = self._addresses[name]
            try:
                return hub.patiently(lambda: self._request(name, address, start, stop))  # noqa: B023
            except InputError:
                raise
            except Exception:
                with self._resolving:
                    if self._addresses.get(name) is address:  # Another thread may have renewed it.
                        del self._addresses[name]
                if attempt + 1 == ATTEMPTS or self.given_up.wait(attempt):
                    raise
                attempt += 1

    def _resolve(self, name: str) -> tuple[str, dict[str, str]]:
        """Asks with HEAD and no Range, since a signed address may serve only the range that it was made for."""
        url, headers = hf_hub_url(self.repo, name, repo_type="dataset", revision=self.commit), build_hf_headers()

        def head() -> Any:
            response = get_session().head(url, headers=headers, follow_redirects=False, timeout=hub.TIMEOUT)
            if not response.has_redirect_location:
                hf_raise_for_status(response)
            return response

        for _ in range(MOST_REDIRECTS):
            response = hub.patiently(head)
            if not response.has_redirect_location:
                break
            location = response.headers["Location"]
            if urlsplit(location).netloc:
                return location, {}  # It is signed, and the user's token is for the Hub alone.
            url = urljoin(url, location)
        return url, headers

    def _request(self, name: str, address: tuple[str, dict[str, str]], start: int, stop: int) -> bytes:
        headers = address[1] | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        with get_session().stream("GET", address[0], headers=headers, timeout=hub.TIMEOUT) as response:
            hf_raise_for_status(response)
            require(
                response.status_code == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {start}-"),
                f"the server ignored the Range header for {name} of {self.repo}, so single sequences cannot be read. "
                "Check any proxy or HF_ENDPOINT, or download the shards and set corpus.path=",
            )
            body = response.read()
        if len(body) != stop - start:
            raise OSError(f"asked for {stop - start} bytes of {name}, and got {len(body)}")
        return body


class RemoteSource:
    """Sequences of one length, each fetched from the Hub only once."""

    def __init__(self, repo: str, cache: Cache) -> None:
        self.repo, self.commit = repo, hub.dataset_listing(repo, None, cache)["commit"]
        self._files = RemoteFiles(repo, self.commit)
        sizes = hub.dataset_sizes(repo, self.commit, cache)
        self.digest = digest([repo, self.commit, sizes])
        shape, dtype, shards = cache.remember("revisions", ["layout", self.digest], lambda: self._read_layout(sizes))
        self.layout = Layout((shape[0], shape[1]), np.dtype(dtype), dict(shards))
        self.shape = self.layout.shape
        self._fetched = ScoreCache(cache.path("rows", self.digest))
        self._lock = cache.lock("rows", self.digest)

    def missing(self, ids: np.ndarray) -> np.ndarray:
        """Returns those of the ids that the cache does not hold."""
        return np.sort(ids[self._fetched.missing(_keys(ids))])

    def download_bytes(self, ids: np.ndarray) -> int:
        """Returns what reading these sequences would fetch."""
        return len(self.missing(ids)) * self.layout.sequence_bytes

    def take(self, ids: np.ndarray) -> Sequences:
        """Reads the sequences with these numbers."""
        with self._lock, self._fetched.recording() as record:
            for run, tokens in self._fetch(self.missing(ids)):
                record(_keys(run), tokens)
        return Sequences.from_array(self._fetched.lookup(_keys(ids))[1].reshape(len(ids), self.shape[1]))

    def _read_layout(self, sizes: dict[str, int]) -> list[Any]:
        indexes = [name for name in sizes if name.endswith(".idx")]
        require(len(indexes) == 1, f"{self.repo} must hold one .idx file, but it holds {len(indexes)}")
        hub.require_online(f"the index of {self.repo}")
        with hub.hub_errors(f"the data set {self.repo}"):
            layout = read_layout(indexes[0], sizes, self._files.read, LENGTHS_CHECKED)
        return [layout.shape, layout.dtype.str, list(layout.shards.items())]

    def _fetch(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if not len(ids):
            return
        hub.require_online(f"{len(ids):,} of the sequences needed from {self.repo}")
        runs = np.split(ids, np.flatnonzero((np.diff(ids) > 1) | (ids[1:] % LONGEST_RUN == 0)) + 1)
        self._files.given_up.clear()
        # Its threads are daemons, so a job that is told to stop does not sit out a rate limit first.
        with ThreadPool(CONNECTIONS) as pool, progress("Fetching sequences", len(ids)) as advance:
            try:
                with hub.hub_errors(f"sequences of {self.repo}"):
                    for run, tokens in pool.imap_unordered(self._read_run, runs):
                        yield run, tokens
                        advance(len(run))
            finally:
                self._files.given_up.set()

    def _read_run(self, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return run, self.layout.read(self._files.read, run[0], len(run))


def _keys(ids: np.ndarray) -> np.ndarray:
    return np.asarray(ids, ">u8").view("S8").astype(KEY)
