"""Single sequences of token files on the Hub or a web server, read by HTTP range and kept in the cache."""

import threading
from collections.abc import Iterable, Iterator
from multiprocessing.pool import ThreadPool
from typing import Any
from urllib.parse import urljoin, urlsplit

import numpy as np
from huggingface_hub import get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from rotelab.data.megatron import Layout, read_layout
from rotelab.data.sequences import KEY, Sequences
from rotelab.data.spans import Span, SpanSource, read_spans
from rotelab.errors import InputError, require
from rotelab.progress import progress
from rotelab.storage import hub
from rotelab.storage.cache import Cache, digest
from rotelab.storage.score_cache import ScoreCache

CONNECTIONS = 8
ATTEMPTS = 4
MOST_REDIRECTS = 5
LONGEST_RUN = 256  # Adjacent sequences that one request may fetch.
UNCOMPRESSED = {"Accept-Encoding": "identity"}
LENGTHS_CHECKED = 64  # The index itself has gigabytes. The shards' total size checks the rest.


Address = tuple[str, dict[str, str]]  # A URL, and the headers that it needs.


class WebFiles:
    """Byte ranges of files that are named by their web addresses. Threads may share it."""

    def __init__(self, url: str) -> None:
        self.name, self.server = "the token files", urlsplit(url).netloc
        self.given_up = threading.Event()  # Once set, a failed read is not tried again.
        self._addresses: dict[str, Address] = {}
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

    def look_up(self, urls: Iterable[str], cache: Cache) -> tuple[dict[str, int], str]:
        """Returns each file's size in bytes, and a digest that changes when the server says that a file has."""
        distinct = sorted(set(urls))

        def ask() -> list[list[Any]]:
            with ThreadPool(CONNECTIONS) as pool:
                return list(pool.imap(self._size_and_version, distinct))

        answers = hub.latest(f"the sizes of {self.name} on {self.server}", ["web", distinct], ask, cache)
        return {url: size for url, (size, _) in zip(distinct, answers, strict=True)}, digest([distinct, answers])

    def _size_and_version(self, url: str) -> list[Any]:
        def head() -> Any:
            response = get_session().head(url, headers=UNCOMPRESSED, follow_redirects=True, timeout=hub.TIMEOUT)
            response.raise_for_status()
            return response.headers

        with hub.hub_errors(f"the size of {url}", self.server):
            headers = hub.patiently(head)
        require(headers.get("Content-Length", "").isdecimal(), f"the server does not give the size of {url}")
        return [int(headers["Content-Length"]), headers.get("ETag") or headers.get("Last-Modified")]

    def _resolve(self, name: str) -> Address:
        return name, {}

    def _request(self, name: str, address: Address, start: int, stop: int) -> bytes:
        headers = address[1] | UNCOMPRESSED | {"Range": f"bytes={start}-{stop - 1}"}
        with get_session().stream("GET", address[0], headers=headers, timeout=hub.TIMEOUT) as response:
            hf_raise_for_status(response)
            require(
                response.status_code == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {start}-"),
                f"the server ignored the Range header for {name}, so single sequences cannot be read. "
                "Check any proxy or HF_ENDPOINT, or download the files and set corpus.path=",
            )
            body = response.read()
        if len(body) != stop - start:
            raise OSError(f"asked for {stop - start} bytes of {name}, and got {len(body)}")
        return body


class HubFiles(WebFiles):
    """Byte ranges of a data set's files at its latest commit."""

    def __init__(self, repo: str, cache: Cache) -> None:
        super().__init__("")
        self.name, self.server = repo, hub.HUB
        self.commit: str = hub.dataset_listing(repo, None, cache)["commit"]

    def _resolve(self, name: str) -> Address:
        """Asks with HEAD and no Range, since a signed address may serve only the range that it was made for."""
        url, headers = hf_hub_url(self.name, name, repo_type="dataset", revision=self.commit), build_hf_headers()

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


class FetchedSource:
    """A source whose spans are in `files`. Each sequence is fetched only once."""

    def __init__(self, source: SpanSource, files: WebFiles, cache: Cache) -> None:
        self.shape, self.digest = source.shape, source.digest
        self._source, self._files = source, files
        self._fetched = ScoreCache(cache.path("rows", self.digest))
        self._lock = cache.lock("rows", self.digest)

    def missing(self, ids: np.ndarray) -> np.ndarray:
        """Returns those of the ids that the cache does not hold."""
        return np.sort(ids[self._fetched.missing(_keys(ids))])

    def download_bytes(self, ids: np.ndarray) -> int:
        """Returns what reading these sequences would fetch."""
        return len(self.missing(ids)) * self.shape[1] * self._source.dtype.itemsize

    def take(self, ids: np.ndarray) -> Sequences:
        """Reads the sequences with these numbers."""
        if len(first := self.missing(ids)[:1]) and not hub.is_offline():
            self._requests(first)  # It may build an order and check it, which must not wait for this lock.
        with self._lock, self._fetched.recording() as record:
            for run, tokens in self._fetch(self.missing(ids)):
                record(_keys(run), tokens)
        tokens = self._fetched.lookup(_keys(ids))[1].astype(self._source.dtype, copy=False)
        return Sequences.from_array(tokens.reshape(len(ids), self.shape[1]))

    def _requests(self, ids: np.ndarray) -> list[tuple[np.ndarray, list[Span]]]:
        """Groups the sequences that are read together, with their spans."""
        return list(zip(ids[:, None], self._source.locate(ids), strict=True))

    def _fetch(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if not len(ids):
            return
        hub.require_online(f"{len(ids):,} of the sequences needed from {self._files.name}")
        requests = self._requests(ids)
        self._files.given_up.clear()
        # Its threads are daemons, so a job that is told to stop does not sit out a rate limit first.
        with ThreadPool(CONNECTIONS) as pool, progress("Fetching sequences", len(ids)) as advance:
            try:
                with hub.hub_errors(f"sequences of {self._files.name}", self._files.server):
                    for run, tokens in pool.imap_unordered(self._read_run, requests):
                        yield run, tokens
                        advance(len(run))
            finally:
                self._files.given_up.set()

    def _read_run(self, request: tuple[np.ndarray, list[Span]]) -> tuple[np.ndarray, np.ndarray]:
        run, spans = request
        return run, read_spans(self._files.read, spans, self._source.dtype).reshape(len(run), self.shape[1])


class RemoteSource(FetchedSource):
    """A Megatron data set on the Hub whose sequences have one length."""

    def __init__(self, repo: str, cache: Cache) -> None:
        files = HubFiles(repo, cache)
        self.commit, sizes = files.commit, hub.dataset_sizes(repo, files.commit, cache)
        content = digest([repo, self.commit, sizes])
        shape, dtype, shards = cache.remember("revisions", ["layout", content], lambda: _read_layout(files, sizes))
        self.layout = Layout((shape[0], shape[1]), np.dtype(dtype), dict(shards))
        super().__init__(self.layout.source(content), files, cache)

    def _requests(self, ids: np.ndarray) -> list[tuple[np.ndarray, list[Span]]]:
        runs = np.split(ids, np.flatnonzero((np.diff(ids) > 1) | (ids[1:] % LONGEST_RUN == 0)) + 1)
        return [(run, list(self.layout.spans(run[0], len(run)))) for run in runs]


def only_index(repo: str, names: Iterable[str]) -> str:
    """Returns the one .idx file among a data set's files."""
    indexes = [name for name in names if name.endswith(".idx")]
    require(len(indexes) == 1, f"{repo} must hold one .idx file, but it holds {len(indexes)}")
    return indexes[0]


def _read_layout(files: HubFiles, sizes: dict[str, int]) -> list[Any]:
    index = only_index(files.name, sizes)
    hub.require_online(f"the index of {files.name}")
    with hub.hub_errors(f"the data set {files.name}"):
        layout = read_layout(index, sizes, files.read, LENGTHS_CHECKED)
    return [layout.shape, layout.dtype.str, list(layout.shards.items())]


def _keys(ids: np.ndarray) -> np.ndarray:
    return np.asarray(ids, ">u8").view("S8").astype(KEY)
