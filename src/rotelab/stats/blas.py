"""Keeps NumPy's matrix products on one thread.

Those of an estimate are too small to gain from a second thread, and on a busy machine each would wait for it.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)  # Finding them takes milliseconds.
_lock, _limit = threading.Lock(), ExitStack()
_calls = 0  # That are under way.


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limits the whole process, until the last of any overlapping calls ends."""
    global _calls
    with _lock:
        if not _calls:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _calls += 1
    try:
        yield
    finally:
        with _lock:
            _calls -= 1
            if not _calls:
                _limit.close()
