"""Asks the Hugging Face Hub, waits out its limits, and answers from the cache under HF_HUB_OFFLINE=1."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

lazy from huggingface_hub import constants, get_session, hf_hub_download, is_offline_mode, try_to_load_from_cache
lazy from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, parse_ratelimit_headers

from rotelab.errors import InputError, one_line, require
from rotelab.storage.cache import Cache

TIMEOUT = 30  # Seconds without an answer.
RETRIES = 3  # After a timeout or a server's error.
QUOTA_WAITS = 12  # Other jobs at the same address may use up the next window too.
QUOTA_WINDOW = 300  # Seconds.
HUB = "the Hugging Face Hub"


def branches(repo: str, cache: Cache) -> dict[str, str]:
    """Returns the commit of each of a model's branches."""

    def ask() -> dict[str, str]:
        return {ref["name"]: ref["targetCommit"] for ref in _api(f"models/{repo}/refs")[0]["branches"]}

    return latest(f"the revisions of {repo}", ["branches", repo], ask, cache)


def model_listing(repo: str, revision: str, commit: str | None, cache: Cache) -> dict[str, Any]:
    """Returns a revision's `commit`, and its `files` with their sizes. With a `commit`, the Hub is asked only once."""
    wanted = f"{repo} at {revision}"

    def ask() -> dict[str, Any]:
        return _listing(f"models/{repo}/revision/{quote(revision, safe='')}?blobs=true")

    if commit:
        return _lasting(wanted, [repo, revision, commit], ask, cache)
    key = ["model", repo, revision]
    if is_offline() and cache.recall("revisions", key) is None and (copy := _downloaded_listing(repo, revision)):
        return copy
    return latest(wanted, key, ask, cache)


def dataset_listing(repo: str, revision: str | None, cache: Cache) -> dict[str, Any]:
    """Returns a data set's `commit`, and its `files`."""
    route = f"datasets/{repo}/revision/{quote(revision, safe='')}" if revision else f"datasets/{repo}"
    return latest(f"the data set {repo}", ["dataset", repo, revision], lambda: _listing(route), cache)


def dataset_sizes(repo: str, commit: str, cache: Cache, folder: str = "") -> dict[str, int]:
    """Returns the size in bytes of each file at the top of a data set, or in one of its folders."""
    inside = [folder] if folder else []

    def ask() -> dict[str, int]:
        pages = _api("/".join([f"datasets/{repo}/tree/{commit}", *map(quote, inside)]))
        return {entry["path"]: entry["size"] for page in pages for entry in page if entry["type"] == "file"}

    return _lasting(f"the files of {repo}", ["sizes", repo, commit, *inside], ask, cache)


def download(repo: str, name: str, commit: str, folder: Path | None, kind: str = "model") -> Path:
    """Fetches one file of a model or a `dataset` into `folder`, or else into the Hub's own cache."""
    wanted = f"{name} of {repo} at {commit}"
    if not isinstance(try_to_load_from_cache(repo, name, revision=commit, repo_type=kind), str):
        require_online(wanted)
    with hub_errors(wanted):
        return Path(patiently(lambda: hf_hub_download(repo, name, repo_type=kind, revision=commit, local_dir=folder)))


def is_offline() -> bool:
    """Says whether HF_HUB_OFFLINE is set."""
    return is_offline_mode()


def require_online(wanted: str) -> None:
    """Refuses, under HF_HUB_OFFLINE=1, what the cache does not hold."""
    require(
        not is_offline(),
        f"HF_HUB_OFFLINE is set, and the cache does not hold {wanted}: "
        "run the command once with internet access, and with the same cache= and HF_HOME",
    )


@contextmanager
def hub_errors(wanted: str, server: str = HUB) -> Iterator[None]:
    """Turns any failure into an error that names what was wanted."""
    # The client's exceptions have no common base, and its HTTP library differs between versions.
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = one_line(error) or type(error).__name__
        raise InputError(f"could not get {wanted} from {server}: {reason}") from error


def patiently[Answer](request: Callable[[], Answer]) -> Answer:
    """Makes a request, again once a used-up quota is renewed, and a few times more after a passing failure."""
    waits = retries = 0
    while True:
        try:
            return request()
        except Exception as error:
            causes = list(_causes(error))
            response = next((cause.response for cause in causes if getattr(cause, "response", None) is not None), None)
            status = 0 if response is None else response.status_code
            is_passing = status >= 500 or any(
                isinstance(cause, TimeoutError | ConnectionResetError) for cause in causes
            )
            if status == 429 and (waits := waits + 1) <= QUOTA_WAITS:
                seconds = _seconds_to_renewal(response, waits)
                logging.getLogger(__name__).warning("The server's quota of requests is used up: waiting %d s.", seconds)
                time.sleep(seconds)
            elif is_passing and (retries := retries + 1) <= RETRIES:
                time.sleep(retries - 1)
            else:
                raise


def _causes(error: BaseException | None) -> Iterator[Any]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _seconds_to_renewal(response: Any, waits: int) -> int:
    quota, stated = parse_ratelimit_headers(response.headers), response.headers.get("Retry-After", "")
    if quota and not quota.remaining:
        return min(quota.reset_in_seconds, QUOTA_WINDOW) + 1  # The header is rounded down.
    return min(int(stated) if stated.isdecimal() else 2**waits, QUOTA_WINDOW)


def _api(route: str) -> list[Any]:
    """Every page of an answer. The client's own methods for these routes would wait for ever on a silent server."""

    def get() -> Any:
        response = get_session().get(url, headers=build_hf_headers(), timeout=TIMEOUT)
        hf_raise_for_status(response)
        return response

    pages, url = [], f"{constants.ENDPOINT}/api/{route}"
    while url:
        response = patiently(get)
        pages.append(response.json())
        url = response.links.get("next", {}).get("url")
    return pages


def _listing(route: str) -> dict[str, Any]:
    info = _api(route)[0]
    return {"commit": info["sha"], "files": {file["rfilename"]: file.get("size") for file in info.get("siblings", [])}}


def _downloaded_listing(repo: str, revision: str) -> dict[str, Any] | None:
    """The listing of a model that another program put in the Hub's own cache."""
    for name in ("config.json", "tokenizer_config.json"):
        if isinstance(path := try_to_load_from_cache(repo, name, revision=revision), str):
            folder = Path(path).parent
            return {"commit": folder.name, "files": {file.name: file.stat().st_size for file in folder.iterdir()}}
    return None


def latest(wanted: str, key: list[Any], ask: Callable[[], Any], cache: Cache) -> Any:
    """Returns an answer that can change: asked for each time, and kept for when no server can be asked."""
    stored = cache.recall("revisions", key)
    if stored is not None and is_offline():
        return stored
    answer = _asked(wanted, ask)
    if answer != stored:
        cache.store("revisions", key, answer)
    return answer


def _lasting(wanted: str, key: list[Any], ask: Callable[[], Any], cache: Cache) -> Any:
    """An answer about a commit, which never changes."""
    return cache.remember("revisions", key, lambda: _asked(wanted, ask))


def _asked(wanted: str, ask: Callable[[], Any]) -> Any:
    require_online(wanted)
    with hub_errors(wanted):
        return ask()
