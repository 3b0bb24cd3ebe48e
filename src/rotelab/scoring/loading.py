"""Loads weights strictly and without rounding, and takes their fingerprint."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
import xxhash
from torch import Tensor

from rotelab.environment import logging_level
from rotelab.errors import InputError, one_line, require
from rotelab.scoring.devices import devices_for
from rotelab.scoring.fingerprint import Fingerprint
from rotelab.scoring.rope import rope_switches
from rotelab.scoring.saved_tensors import read_tensors, require_all_used, require_one_set
from rotelab.scoring.weight_files import CAUSAL, weight_sets
from rotelab.scoring.widening import NARROW, is_large
from rotelab.storage.cache import digest

SMALLEST_TELLING_TENSOR = 256
HASHED_AT_ONCE = 1 << 20  # Values, so that no float32 copy of a whole tensor is made.
NOT_ARCHITECTURE = {
    "_name_or_path",
    "transformers_version",
    "dtype",
    "torch_dtype",
    "use_cache",
    "rotelab_order",
}


@contextmanager
def quieten_transformers() -> Iterator[None]:
    """Hides transformers' warnings and progress bars for a while. What they would report is refused here by name."""
    hook = transformers.logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        with logging_level("transformers", logging.CRITICAL):
            yield
    finally:
        transformers.logging.set_tqdm_hook(hook)


@contextmanager
def loading_errors() -> Iterator[None]:
    """Quietens a loader, and turns its failure into one line."""
    try:
        with quieten_transformers():
            yield
    except InputError:
        raise
    except Exception as error:  # Each weight format fails in its own way.
        raise InputError(f"its weights cannot be loaded: {one_line(error)}") from error


def device_for(accelerator: str) -> torch.device:
    """Returns the device that a job uses, or the first of them."""
    return devices_for(accelerator)[0]


def load_model(folder: Path, kind: str = CAUSAL, lean: bool = False) -> Any:
    """Loads a folder's model in float32, as the transformers class `kind`, with exactly the weights that were saved.

    transformers alone would fill missing weights at random, drop unused ones, and keep the type they are stored in.
    With `lean`, a large model's half-precision matrices stay as they are, mapped from their files, for a `Backbone`.
    """
    sets = weight_sets([path.name for path in folder.iterdir()])
    with loading_errors(), _matrices_as_stored(read_tensors(folder, sets[0]) if lean else {}):
        model, report = getattr(transformers, kind).from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
        missing = sorted(report["missing_keys"])
        require(not missing, f"{len(missing)} of its weights are missing, such as {missing[:1]}")
        require_all_used(folder, sets[0], report["unexpected_keys"])
        require_one_set(folder, sets, model.base_model_prefix)
    return model


@contextmanager
def _matrices_as_stored(saved: Mapping[str, Tensor]) -> Iterator[None]:
    """Gives a large model that is being built the half-precision type of each of its saved matrices.

    transformers loads each tensor into the type that it finds. The rest of the model, such as its rotary
    frequencies, is made in float32, which `dtype=` would round. Names change on loading, so shapes are matched.
    """
    types: dict[tuple[int, ...], set[torch.dtype]] = {}
    for tensor in saved.values():
        if tensor.ndim > 1 and tensor.is_floating_point():
            types.setdefault(tuple(sorted(tensor.shape)), set()).add(tensor.dtype)
    builder, every = threading.get_ident(), set().union(*types.values())

    def narrow(_: Any, __: str, parameter: Tensor) -> Any:
        stored = types.get(tuple(sorted(parameter.shape)), every)
        is_new = parameter.is_meta and parameter.dtype == torch.float32 and threading.get_ident() == builder
        if is_new and parameter.ndim > 1 and len(stored) == 1 and stored <= set(NARROW):
            return torch.nn.Parameter(parameter.to(next(iter(stored))))
        return None

    with torch.nn.modules.module.register_module_parameter_registration_hook(narrow) as hook:
        if not is_large(sum(tensor.numel() for tensor in saved.values())):
            hook.remove()
        yield


def take_fingerprint(model: Any) -> Fingerprint:
    """Hashes a model's parameters, its saved buffers, such as a router's bias, and its architecture."""
    hashes, telling = {}, {}
    for name, parameter in model.named_parameters():
        hashes[name], is_varied = hash_weight(name, parameter)
        if parameter.numel() >= SMALLEST_TELLING_TENSOR and is_varied:
            telling[name] = hashes[name]
    saved = model.state_dict().keys()
    buffers = {name: buffer for name, buffer in model.named_buffers() if name in saved}
    hashes |= {name: _hash(buffer) for name, buffer in buffers.items()}
    rounded = list(map(digest, rounded_hashes(dict(model.named_parameters()) | buffers)))
    config = {key: repr(value) for key, value in model.config.to_dict().items() if key not in NOT_ARCHITECTURE}
    head = type(model.get_output_embeddings())
    if head.forward is not torch.nn.Linear.forward:  # It is scored by its own forward, and not as a linear map.
        config["output layer"] = head.__name__
    switches = rope_switches(model.config)
    return Fingerprint(digest([hashes, config]), digest(hashes), telling, *count_parameters(model), switches, rounded)


def hash_weight(name: str, weight: Tensor) -> tuple[str, bool]:
    """Returns the hash of a weight, which must be finite, and whether its values differ from one another."""
    low, high = weight.detach().aminmax() if weight.numel() else torch.zeros(2)
    require(low.isfinite() and high.isfinite(), f"its tensor {name} has non-finite values")
    return _hash(weight), bool(low < high)


def rounded_hashes(tensors: Mapping[str, Tensor]) -> list[dict[str, str]]:
    """Returns the hashes that these tensors would have in each kind of half precision."""
    return [{name: _hash(tensor, dtype) for name, tensor in tensors.items()} for dtype in NARROW]


def _hash(tensor: Tensor, dtype: torch.dtype = torch.float32) -> str:
    state = xxhash.xxh3_128()
    for values in tensor.detach().flatten().split(HASHED_AT_ONCE):
        if values.is_floating_point():
            values = values.to(dtype).float() + 0.0  # Turns -0.0 into 0.0.
        state.update(values.cpu().contiguous().numpy().data)
    return state.hexdigest()


def count_parameters(model: Any) -> tuple[int, int]:
    """Counts all of a model's parameters, and those outside the embeddings."""
    tables = [module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    embeddings = {*tables, model.get_output_embeddings().weight}
    total = sum(parameter.numel() for parameter in model.parameters())
    return total, total - sum(table.numel() for table in embeddings)
