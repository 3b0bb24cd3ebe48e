"""Fills measurements with a worker process for each device, or for each group of devices that holds one model.

The job claims and fetches checkpoints as it always does, and hands each to a free worker. With fewer checkpoints
than workers, all of them take each checkpoint in turn and share its sequences. Results go through the cache.
"""

import _thread
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import IO, Any

import cloudpickle
lazy import torch

from rotelab.errors import InputError
from rotelab.process import reuse_freed_memory
from rotelab.progress import Advance, hide_progress
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.claims import Claim
from rotelab.runs.loader import CheckpointLoader, Wanted

# A worker must find the modules that the job can, a user's plug-ins among them.
START = "import sys; sys.path[:] = sys.argv[1:]; from rotelab.runs.workers import serve; serve()"
SECONDS_TO_STOP = 10
FETCHED, PROGRESS, DONE, FAILED = "fetched", "progress", "done", "failed"

Events = SimpleQueue[tuple[str, Any, Any]]  # What happened, to which worker, and its value.


def fill_on_workers(
    loader: CheckpointLoader,
    measurements: Sequence[Any],
    checkpoints: Sequence[Checkpoint],
    wanted: Wanted,
    advance: Advance,
) -> None:
    """Caches what the measurements lack at each checkpoint that is still `wanted` once no other job has it."""
    torch.cuda.empty_cache()  # A probe of precisions may have left this process holding the first GPU's memory.
    groups = [",".join(map(str, group)) for group in loader.device_groups(checkpoints[-1])]
    team = len(groups) if len(checkpoints) < len(groups) else 1  # The workers that share a checkpoint.
    job, events = _pickled((loader, measurements)), Events()
    held: dict[_Worker, Claim] = {}

    def announce(coming: Future) -> None:
        coming.add_done_callback(lambda _: events.put((FETCHED, None, None)))

    def release_held() -> None:
        for claim in set(held.values()):
            claim.release()

    with ExitStack() as stack:
        stack.callback(release_held)
        claims = stack.enter_context(loader.claims(checkpoints, wanted))
        workers = [stack.enter_context(_Worker(devices, events)) for devices in groups]
        for number, worker in enumerate(workers):
            worker.send((job, worker.devices, (number % team, team), len(workers)))
        announce(claims.coming)
        # Finished checkpoints are let go even while the next is awaited, since the job that has it may await them.
        while held or not claims.are_over():
            kind, worker, value = events.get()
            if kind == FAILED:
                raise value
            if kind == PROGRESS:
                advance(value)
            elif kind == DONE:
                for counter, (computed, seconds) in zip(_counters(measurements), value, strict=True):
                    counter.computed, counter.seconds = counter.computed + computed, counter.seconds + seconds
                if (finished := held.pop(worker)) not in held.values():
                    finished.release()
                loader.audited()
            free = [worker for worker in workers if worker not in held][:team]
            if len(free) == team and claims.coming.done() and (claim := claims.take()):
                announce(claims.coming)
                held |= dict.fromkeys(free, claim)
                for worker in free:
                    worker.send((claim.checkpoint, claim.folder, claim.scratch))


class _Worker:
    """A process that takes orders on its standard input, and stops when that closes, as when the job is killed."""

    def __init__(self, devices: str, events: Events) -> None:
        self.devices, self._events = devices, events
        line = [sys.executable, "-c", START, *map(str, sys.path)]
        # In a session of its own, so that Ctrl-C reaches only the job, which then stops it.
        self._process: Any = subprocess.Popen(
            line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def __enter__(self) -> _Worker:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(SECONDS_TO_STOP)
        self._process.kill()
        self._listener.join()
        self._process.stdout.close()

    def send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # The listener reports a worker that has died.
            _write(self._process.stdin, message)

    def _listen(self) -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                kind, value = pickle.load(self._process.stdout)
                self._events.put((kind, self, value))
        status = self._process.wait()
        reason = f"the worker on {self.devices} ended with status {status}, perhaps for lack of memory"
        self._events.put((FAILED, self, InputError(reason)))


def serve() -> None:
    """Runs a worker, until its job closes its standard input."""
    replies, orders = os.fdopen(os.dup(1), "wb"), SimpleQueue[Any]()
    os.dup2(2, 1)  # What a plug-in prints must not pass for a reply.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError), os.fdopen(os.dup(0), "rb") as pipe:
            while True:
                orders.put(pickle.load(pipe))
        _thread.interrupt_main()  # The scores so far are written as the work unwinds.
        orders.put(None)

    with suppress(KeyboardInterrupt, BrokenPipeError):
        threading.Thread(target=listen, daemon=True).start()
        try:
            _obey(orders, replies)
        except (InputError, OSError, MemoryError) as error:
            _write(replies, (FAILED, error))
        except Exception:  # Not every exception survives pickling.
            _write(replies, (FAILED, RuntimeError(f"a worker failed:\n{traceback.format_exc()}")))
        orders.get()
    sys.stdout.flush()
    os._exit(0)  # Unloading torch takes seconds, and nothing is left to save.


def _obey(orders: SimpleQueue, replies: IO[bytes]) -> None:
    job, devices, share, workers = orders.get()
    hide_progress()
    reuse_freed_memory()
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))
    if devices.startswith("cuda"):
        torch.cuda.set_device(devices.split(",")[0])  # Or every worker would also take memory on the first GPU.
    loader, measurements = pickle.loads(job)
    loader.accelerator, loader.share = devices, share

    def work(checkpoint: Checkpoint, fingerprint: Any, model: Any) -> None:
        for measurement in measurements:
            measurement.fill(checkpoint, fingerprint, model, lambda amount: _write(replies, (PROGRESS, amount)))

    while order := orders.get():
        for counter in _counters(measurements):
            counter.computed, counter.seconds = 0, 0.0
        loader.use(*order, work)
        _write(replies, (DONE, [(counter.computed, counter.seconds) for counter in _counters(measurements)]))


def _counters(measurements: Sequence[Any]) -> list[Any]:
    """What counts each one's work: itself, or the `first` of the measurements that share its passes."""
    return [getattr(measurement, "first", measurement) for measurement in measurements]


def _pickled(job: Any) -> bytes:
    try:
        return cloudpickle.dumps(job)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"an outcome cannot be sent to the workers of scoring.devices: {error}") from error


def _write(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()
