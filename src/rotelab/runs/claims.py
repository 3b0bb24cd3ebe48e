"""Shares checkpoints among jobs by file locks, and fetches the next while the last is in use."""

import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, Timeout

from rotelab.runs.checkpoints import Checkpoint
from rotelab.storage.cache import Cache

Needed = Callable[[Checkpoint], bool]


@dataclass(frozen=True, eq=False)
class Claim:
    """A fetched checkpoint that no other job is working on."""

    checkpoint: Checkpoint
    lock: BaseFileLock
    scratch: Path
    folder: Path

    def release(self) -> None:
        """Deletes what was downloaded, and lets other jobs have the checkpoint."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.lock.release()


class Claims:
    """Claims the checkpoints in a queue that are still needed once no other job has them, one ahead of their use."""

    def __init__(self, queue: list[Checkpoint], needed: Needed, cache: Cache) -> None:
        self._queue, self._needed, self._cache = queue, needed, cache
        self.coming = self._start()

    def __enter__(self) -> Claims:
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.clear()
        self.coming.add_done_callback(_release)

    def take(self) -> Claim | None:
        """Waits for the next claim, which the caller must release. None: there are no more."""
        if claim := self.coming.result():
            self.coming = self._start()
        return claim

    def are_over(self) -> bool:
        """Says, without waiting, whether no claim is left to take."""
        return self.coming.done() and self.coming.result() is None

    def _start(self) -> Future[Claim | None]:
        """Starts the next claim on a daemon thread. An executor's would make a stopped job finish its download."""
        future: Future[Claim | None] = Future()

        def run() -> None:
            try:
                future.set_result(claim_one(self._queue, self._needed, self._cache))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future


def claim_one(queue: list[Checkpoint], needed: Needed, cache: Cache) -> Claim | None:
    """Takes a checkpoint off the queue and fetches it. It prefers a free one, so that no job waits."""
    while pending := list(queue):
        for checkpoint in pending:
            lock = cache.lock("downloads", checkpoint.identity)
            with suppress(Timeout):
                lock.acquire(timeout=0.05)
                break
        else:
            continue
        try:
            queue[:] = [other for other in queue if other is not checkpoint]
            if needed(checkpoint):
                scratch = cache.path("downloads", checkpoint.identity)
                return Claim(checkpoint, lock, scratch, checkpoint.fetch(scratch))
        except BaseException:
            lock.release()
            raise
        lock.release()
    return None


def _release(future: Future[Claim | None]) -> None:
    if not future.exception() and (claim := future.result()):
        claim.release()
