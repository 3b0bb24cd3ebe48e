"""Copies of a caller's model that share its weights, and can be changed without changing it."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

from torch import Tensor, nn

from rotelab.errors import require
from rotelab.scoring.widening import widening

# These route between adapters by a whole batch, or in peft's outer model, so that the one inside is not the whole.
UNSUPPORTED_ADAPTERS = ("XLORA", "POLY", "LILY")


def unwrap(model: Any) -> Any:
    """Returns the transformers model inside DDP, DataParallel, torch.compile and PEFT wrappers, adapters included."""
    require(isinstance(model, nn.Module), f"expected a model loaded by transformers, not a {type(model).__name__}")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    if "_orig_mod" in model._modules:
        return unwrap(model._orig_mod)
    if hasattr(type(model), "get_base_model"):
        for config in model.peft_config.values():
            require(
                not (config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None))
                and config.peft_type not in UNSUPPORTED_ADAPTERS,
                f"this {config.peft_type.value} adapter adds tokens or depends on the whole input, so it cannot be "
                "scored token by token. Adapters that change weights, such as LoRA, can",
            )
        return unwrap(model.get_base_model())
    return model


def float32_view(model: nn.Module, lean: bool = False) -> Any:
    """Returns a copy in float32 and evaluation mode, which shares every weight that is in float32 already.

    A `lean` one shares those in half precision too, and widens each as it is used.
    """
    for name, parameter in model.named_parameters():
        sharded = hasattr(parameter, "placements") or hasattr(parameter, "ds_id") or "_fsdp_wrapped_module" in name
        require(
            not (sharded or parameter.is_meta),
            f"the weight {name} is sharded or offloaded, so this process cannot score the model: "
            "save a whole checkpoint, and score that",
        )
    return copy_modules(model, widening if lean else Tensor.float)


def copy_modules(model: nn.Module, convert: Callable[[Tensor], Tensor]) -> Any:
    """Returns new modules in evaluation mode, with the same hooks, and with each weight as `convert` gives it.

    `copy.deepcopy` would also copy whatever a hook belongs to, which may be a whole trainer.
    """
    clones: dict[int, Any] = {id(module): object.__new__(type(module)) for module in model.modules()}
    for parameter in model.parameters():
        if parameter.is_floating_point():
            clones[id(parameter)] = nn.Parameter(convert(parameter.detach()), requires_grad=False)
    for buffer in model.buffers():
        if buffer.is_floating_point():  # Copied, because a forward pass may write to one.
            clones[id(buffer)] = convert(buffer.detach()).clone()
    for module in model.modules():
        state = {name: _rebind(value, clones) for name, value in vars(module).items()}
        state["training"] = False
        state.pop("_compiled_call_impl", None)
        if forward := state.pop("_original_forward", None):  # What accelerate wrapped in autocast.
            state["forward"] = forward
        if "forward" in state and _adds_nothing(state["forward"], type(module)):
            del state["forward"]
        vars(clones[id(module)]).update(state)
    for module in model.modules():
        children = clones[id(module)]._modules
        for name, child in children.items():
            if child is not None and "_orig_mod" in child._modules:
                children[name] = child._modules["_orig_mod"]
    return clones[id(model)]


def wrap_forward(module: nn.Module, wrapper: Callable[..., Any]) -> None:
    """Has a view's module call `wrapper`, with the module as it was and then its inputs."""
    module.forward = functools.partial(wrapper, copy.copy(module))  # The module itself would make a cycle.


def is_altered(module: nn.Module) -> bool:
    """Says whether a hook or a patched `forward` may make a module compute something other than its class does."""
    everywhere = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    return bool(everywhere or module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Holds a model in evaluation mode, since its hooks and patches may reach it even from a view."""
    training = [module for module in model.modules() if module.training] if isinstance(model, nn.Module) else []
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _rebind(value: Any, clones: dict[int, Any]) -> Any:
    """Points one of a module's attributes at the copies."""
    if id(value) in clones:
        return clones[id(value)]
    if isinstance(value, dict | list | set):
        value = value.copy()
        if isinstance(value, dict):
            value.update({key: clones[id(item)] for key, item in value.items() if id(item) in clones})
    elif isinstance(value, MethodType):
        return MethodType(value.__func__, clones.get(id(value.__self__), value.__self__))
    elif isinstance(value, functools.partial):
        return functools.partial(value.func, *(clones.get(id(item), item) for item in value.args), **value.keywords)
    elif callable(value) and hasattr(value, "_torchdynamo_orig_callable"):
        return _rebind(value._torchdynamo_orig_callable, clones)
    return value


def _adds_nothing(forward: Any, kind: type[nn.Module]) -> bool:
    """Whether a patched `forward` is the class's own, or TRL's, which differs only in how it computes a loss."""
    function = getattr(forward, "__func__", None)
    return function is kind.forward or getattr(function, "__globals__", {}).get("__name__", "").startswith("trl.")
