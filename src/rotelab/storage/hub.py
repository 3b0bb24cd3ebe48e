"""Turns the Hugging Face Hub's failures into messages that name what was wanted."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rotelab.errors import InputError
from rotelab.storage.cache import Cache


@contextmanager
def hub_errors(wanted: str) -> Iterator[None]:
    # The client's exceptions have no common base, and its HTTP library differs between versions.
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"could not get {wanted} from the Hugging Face Hub: {reason[:300]}") from error


def branches(repo: str, cache: Cache) -> dict[str, str]:
    """The commit of each of a model's branches."""
    from huggingface_hub import HfApi

    with hub_errors(f"the revisions of {repo}"):
        return {ref.name: ref.target_commit for ref in HfApi().list_repo_refs(repo).branches}


def model_listing(repo: str, revision: str, commit: str | None, cache: Cache) -> dict[str, Any]:
    """A revision's `commit`, and its `files` with their sizes. It is remembered where its commit is known."""
    from huggingface_hub import HfApi

    def ask() -> dict[str, Any]:
        with hub_errors(f"{repo} at {revision}"):
            info = HfApi().model_info(repo, revision=revision, files_metadata=True)
        return {"commit": info.sha, "files": {file.rfilename: file.size for file in info.siblings or []}}

    return cache.remember("revisions", [repo, revision, commit], ask) if commit else ask()


def download(repo: str, name: str, commit: str, folder: Path | None) -> Path:
    """Fetches one file of a model into `folder`, or else into the Hub's own cache."""
    from huggingface_hub import hf_hub_download

    with hub_errors(f"{name} of {repo} at {commit}"):
        return Path(hf_hub_download(repo, name, revision=commit, local_dir=folder))
