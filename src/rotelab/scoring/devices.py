"""Chooses a job's devices, and spreads a model over several when it does not fit one.

An *accelerator* is `trainer.accelerator`, or a list of its devices such as "cuda:0,cuda:1" or "auto:all".
"""

import gc
from importlib.util import find_spec
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from rich.filesize import decimal
from torch import nn
lazy from accelerate.hooks import AlignDevicesHook, add_hook_to_module

from rotelab.errors import InputError, one_line, require
from rotelab.storage.device_locks import is_launched, own_device
from rotelab.storage.limits import require_memory

WORKING_BYTES = 4 * 10**9  # Of a GPU, for one sequence's activations, a tile of logits and CUDA itself.


def devices_for(accelerator: str) -> list[torch.device]:
    """Returns the devices that are listed, or else the one that this job has."""
    devices = []
    for name, _, number in (part.partition(":") for part in accelerator.split(",")):
        kind = _kind_of(name)
        count = torch.cuda.device_count() if kind == "cuda" else 1
        if kind == "cpu":
            devices.append(torch.device(kind))
        elif number == "all":
            devices += [torch.device(kind, index) for index in range(count)]
        else:
            index = int(number) if number else own_device(count)
            require(index < count, f"scoring.devices asks for {kind}:{index}, but this job can see only {count}")
            devices.append(torch.device(kind, index))
    return devices


def device_groups(accelerator: str, weight_bytes: int, what: str) -> list[list[torch.device]]:
    """Splits a job's devices into groups that each hold a copy of a model, and refuses one that fits none.

    A job that was given no list of devices, and is no launcher's, takes as many of the machine's GPUs as it needs.
    """
    devices = devices_for(accelerator)
    if any(device.type == "cpu" for device in devices):
        require_memory(weight_bytes, f"loading {what}", "choose a smaller model, or a machine with more")
    takes_more = devices[0].type == "cuda" and not set(":,") & set(accelerator) and not is_launched()
    groups: list[list[torch.device]] = [[]]
    for device in (devices := devices_for("cuda:all") if takes_more else devices):
        groups[-1].append(device)
        if device.type == "cpu" or sum(map(room_on, groups[-1])) >= weight_bytes:
            groups.append([])
    if len(groups) == 1:
        raise InputError(
            f"the weights of {what} take {decimal(weight_bytes)}, and there is room for "
            f"{decimal(sum(map(room_on, devices)))} on {', '.join(map(str, devices))}: give more GPUs with "
            "scoring.devices=, or use trainer.accelerator=cpu"
        )
    require(
        max(map(len, groups[:-1])) == 1 or find_spec("accelerate"),
        f"{what} does not fit one GPU, and spreading it over several needs accelerate: pip install accelerate",
    )
    return groups[: 1 if takes_more else -1]


def room_on(device: torch.device) -> int:
    """Returns the bytes of weights that a GPU can hold, beside what scoring needs to work in."""
    is_cuda = device.type == "cuda"
    total = torch.cuda.get_device_properties(device).total_memory if is_cuda else torch.mps.recommended_max_memory()
    return total - min(WORKING_BYTES, total // 4)


def place(model: Any, devices: list[torch.device]) -> Any:
    """Moves a model to a group of devices, one tensor at a time."""
    try:
        return model.to(devices[0]) if len(devices) == 1 else spread(model, devices, list(map(room_on, devices)))
    except RuntimeError as error:  # MPS has no class of its own for running out of memory.
        reason = one_line(error)
        raise InputError(f"the weights could not be put on {', '.join(map(str, devices))}: {reason}") from error


def spread(model: Any, devices: list[torch.device], rooms: list[int]) -> Any:
    """Shares a model's layers among devices in proportion to their `rooms`.

    The embeddings and the head stay on the first, and every layer returns its output there, so the model's callers
    see one device.
    """
    gc.collect()  # The hooks of the last checkpoint form cycles, which would keep it on the devices.
    layers = _layers(model, model._no_split_modules or ())
    require(layers, f"{type(model).__name__} does not say which of its layers can be put on another device")
    total, sizes = _bytes(model), list(map(_bytes, layers))
    limits = np.cumsum(rooms) / sum(rooms) * total
    for layer, size, before in zip(layers, sizes, accumulate(sizes, initial=total - sum(sizes)), strict=False):
        number = int(np.searchsorted(limits, before + size / 2))
        layer.to(devices[number])
        if number:
            hook = AlignDevicesHook(devices[number], io_same_device=True, skip_keys=model._skip_keys_device_placement)
            add_hook_to_module(layer, hook)
    placed = {module for layer in layers for module in layer.modules()}
    for module in set(model.modules()) - placed:
        module._apply(lambda tensor: tensor.to(devices[0]), recurse=False)
    return model


def _layers(module: nn.Module, names: Any) -> list[nn.Module]:
    if type(module).__name__ in names:
        return [module]
    return [layer for child in module.children() for layer in _layers(child, names)]


def _bytes(module: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in module.parameters())


def _kind_of(name: str) -> str:
    """Chooses as Lightning's trainer would."""
    available = {"cuda": torch.cuda, "mps": torch.backends.mps, "cpu": torch.cpu}
    for kind in {"auto": ["mps", "cuda", "cpu"], "gpu": ["mps", "cuda"]}.get(name, [name]):
        if kind in available and available[kind].is_available():
            return kind
    raise InputError(f"trainer.accelerator={name} is not available on this machine, nor are scoring.devices of it")
