"""Gives each of a CPU's cores batches of its own.

Threads that share each operation wait for one another after it, and for the slowest when the machine is busy.
"""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Thread

import torch

MOST_WORKERS = 8  # They share the GIL between operations. Further cores go to each worker's own products.


def worker_count(tasks: int) -> int:
    """Returns how many threads to spread these tasks over, within the number that PyTorch was given."""
    return max(1, min(tasks, torch.get_num_threads(), MOST_WORKERS))


@contextmanager
def own_threads(count: int) -> Iterator[None]:
    """Sets PyTorch's number of threads for a while."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def worker_threads(workers: int) -> Iterator[Executor]:
    """Yields a pool that shares out PyTorch's threads. Tasks that have not begun by the end are dropped."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, initializer=_take_threads, initargs=(max(1, threads // workers), threads))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _take_threads(count: int, default: int) -> None:
    torch.get_num_threads()  # A thread's first call sets it to the default, which would undo the next line.
    torch.set_num_threads(count)
    # That also set the default for threads to come, which only another thread can put back.
    (restorer := Thread(target=torch.set_num_threads, args=(default,))).start()
    restorer.join()
