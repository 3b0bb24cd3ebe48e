"""Tunes the memory allocator of a job's process."""

import ctypes
import platform

import numpy as np

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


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
