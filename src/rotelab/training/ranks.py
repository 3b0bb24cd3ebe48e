"""The processes of a distributed training run, or the one of an ordinary run."""

from collections.abc import Callable
from typing import Any

from torch import distributed

from rotelab.errors import InputError


def count() -> int:
    """Returns the number of processes."""
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    """This process's number, from 0."""
    return distributed.get_rank() if count() > 1 else 0


def gather(value: Any) -> list[Any]:
    """Returns every rank's value, by rank. All ranks must call it."""
    values = [value] * count()
    if count() > 1:
        distributed.all_gather_object(values, value)
    return values


def wait() -> None:
    """Returns once every rank has called it."""
    gather(None)


def on_first(work: Callable[[], object]) -> None:
    """Does `work` on rank 0 while the others wait. If it refuses its input, every rank does."""
    refusal = None
    try:
        if not rank():
            work()
    except InputError as error:
        refusal = str(error)
    if refusal := gather(refusal)[0]:
        raise InputError(refusal)
