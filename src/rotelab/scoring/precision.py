"""Runs inference in exactly the precision that was asked for, whatever the caller has switched on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from rotelab.scoring.attention import FastAttention
from rotelab.scoring.linear import HALF

MATMULS: tuple[Any, ...] = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
_asked: dict[object, tuple[str, ...]] = {}  # Their precisions: the program's own, then those of each call under way.
_lock = threading.RLock()


@contextmanager
def precision_context(precision: str, device: torch.device) -> Iterator[None]:
    """Runs inference in this precision, in the calling thread."""
    with process_settings(precision, device), thread_settings(precision, device):
        yield


@contextmanager
def process_settings(precision: str, device: torch.device) -> Iterator[None]:
    """Sets what all threads share, and keeps the state of the random number generators."""
    call = object()
    try:
        _ask_for(call, ("tf32" if precision == "tf32" else "ieee", "ieee"))
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        _ask_for(call, None)


@contextmanager
def thread_settings(precision: str, device: torch.device) -> Iterator[None]:
    """Sets what each thread has of its own."""
    attention = FastAttention(HALF.get(precision, torch.float32))
    with torch.inference_mode(), torch.autocast(device.type, enabled=False), attention:
        yield


def _ask_for(call: object, precisions: tuple[str, ...] | None) -> None:
    """Begins a call's precisions, or with None ends them. Calls in several threads may end in any order."""
    with _lock:
        if len(_asked) < 2:
            _asked["program"] = tuple(matmul.fp32_precision for matmul in MATMULS)
        if precisions:
            _asked[call] = precisions
        else:
            _asked.pop(call, None)
        for matmul, value in zip(MATMULS, list(_asked.values())[-1], strict=True):
            matmul.fp32_precision = value
