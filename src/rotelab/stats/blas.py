"""Keeps NumPy's matrix products on one thread.

An estimate's are too small to gain from a second, and on a busy machine each would wait for it.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)  # Finding them takes milliseconds.
_lock, _limit, _calls = threading.Lock(), ExitStack(), list[None]()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limits the whole process, until the last of any overlapping calls ends."""
    with _lock:
        if not _calls:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _calls.append(None)
    try:
        yield
    finally:
        with _lock:
            _calls.pop()
            if not _calls:
                _limit.close()
