"""Tunes a job's process: its memory allocator, how its threads wait, and its exit."""

import ctypes
import gc
import os
import platform
import sys

lazy import numpy as np

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
SPINS = 10_000  # About 0.2 ms, which spans the gap between two operations. GNU OpenMP's default is 30 times that.


def spin_briefly() -> None:
    """Has PyTorch's idle threads sleep soon, for a busy machine needs their cores. It must come before its import."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))


def skip_last_collection() -> None:
    """Spares an ending process the collection of all that the libraries hold, which takes over a second."""
    gc.freeze()
    if "triton" in sys.modules:  # PyTorch's CUDA build loads it, and it would list its objects as leaks.
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def reuse_freed_memory() -> None:
    """Has glibc keep freed memory. Faulting each batch's tensors in again would take a quarter of scoring."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 1 << 25)
        mallopt(M_TRIM_THRESHOLD, 1 << 28)


def reuse_freed_blocks() -> None:
    """Has glibc keep freed memory, in a caller's process, where no setting may be changed.

    Left to itself, it raises both thresholds to suit the largest block that has been freed, up to 32 MiB.
    """
    np.empty((1 << 25) - (1 << 16), np.uint8)
