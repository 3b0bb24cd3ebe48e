"""Runs inference in exactly the precision that was asked for, whatever the caller has switched on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from rotelab.scoring.attention import FastAttention
from rotelab.scoring.linear import HALF


@contextmanager
def precision_context(precision: str, device: torch.device) -> Iterator[None]:
    """Runs inference in this precision, in the calling thread."""
    with process_settings(precision, device), thread_settings(precision, device):
        yield


@contextmanager
def process_settings(precision: str, device: torch.device) -> Iterator[None]:
    """Sets what all threads share, and keeps the state of the random number generators."""
    wanted = [
        (torch.backends.cuda.matmul, "tf32" if precision == "tf32" else "ieee"),
        (torch.backends.mkldnn.matmul, "ieee"),  # type: ignore[attr-defined]
    ]
    with ExitStack() as stack:
        for matmul, value in wanted:
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = value
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        yield


@contextmanager
def thread_settings(precision: str, device: torch.device) -> Iterator[None]:
    """Sets what each thread has of its own."""
    attention = FastAttention(HALF.get(precision, torch.float32))
    with torch.inference_mode(), torch.autocast(device.type, enabled=False), attention:
        yield
