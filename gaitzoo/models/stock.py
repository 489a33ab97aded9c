"""Looking at a live module: whether a user has hooked or patched it, and what it holds."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

_LIBRARIES = ("gaitzoo.", "torch.", "einops.", "typing", "dataclasses", "contextlib", "pydantic.")
_PLAIN_TENSORS = (nn.Parameter, Tensor, type(None))
_MODULE_FIELDS = frozenset([*vars(nn.Module()), "_compiled_call_impl"])


def own_attributes(module: nn.Module) -> dict[str, Any]:
    """Return what a module holds besides tensors, children and torch's bookkeeping."""
    return {name: value for name, value in vars(module).items() if name not in _MODULE_FIELDS}


def is_altered(module: nn.Module) -> bool:
    """Say whether this module, apart from its children, has a hook or a replaced method."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or torch_modules._global_forward_hooks
        or torch_modules._global_forward_pre_hooks
        or any(map(_is_patch, own_attributes(module).values()))
        or any(type(tensor) not in _PLAIN_TENSORS for tensor in module._parameters.values())
    )


def is_patched(cls: type) -> bool:
    """Say whether a method of our or torch's classes, or a function of ours, was replaced."""
    for base in cls.__mro__:
        if base is nn.Module:
            break
        home = vars(sys.modules[base.__module__])
        ours = home.values() if base.__module__.startswith("gaitzoo.") else ()
        functions = [value for value in ours if isinstance(value, FunctionType | partial)]
        methods = [value for value in vars(base).values() if callable(value)]
        if not all(map(_is_from_a_library, [*functions, *methods])):
            return True
    return False


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put a model in evaluation mode for the body, and each of its modules back afterwards."""
    training = [module for module in model.modules() if module.training]
    if training:
        model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _is_patch(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _is_from_a_library(function: Any) -> bool:
    if isinstance(function, type):
        return True
    # Not __module__, which functools.wraps copies.
    return getattr(function, "__globals__", {}).get("__name__", "").startswith(_LIBRARIES)
