"""Finding a model's tensors in a checkpoint, however it was saved, without running any of it."""

import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from gaitzoo.errors import WeightsError, name_some
from gaitzoo.files import explain_unreadable

State = dict[str, Tensor]

_USUAL_KEYS = ("model", "state_dict", "model_state_dict")
_WRAPPERS = re.compile(r"(?<![^.])_orig_mod\.|^((module|_orig_mod)\.)+")
#: A tensor that each of our models has, once.
_LANDMARK = "head.fc.weight"


def read_checkpoint(path: Path) -> State:
    """Return the model's state dict from a ``.pt``, ``.ckpt`` or ``.safetensors`` file."""
    if not path.is_file():
        raise WeightsError(f"no checkpoint file at {path}; pass a model folder as the model itself")
    objects: list[str] = []
    try:
        if path.suffix == ".safetensors":
            stored = load_file(path)
        else:
            if zipped := zipfile.is_zipfile(path):
                objects = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
            with torch.serialization.safe_globals([(_inert(name), name) for name in objects]):
                stored = torch.load(path, "cpu", weights_only=True, mmap=zipped)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        cause = explain_unreadable(path, error)
        if refused := re.search(r"GLOBAL ([\w.]+)", cause):
            objects = [refused[1]]
        if objects:
            cause = f"it holds objects besides tensors ({name_some(objects)}); save only tensors"
        elif not cause.startswith("it is "):
            cause = "it is cut off, or is not a checkpoint"
        raise WeightsError(f"cannot open {path}: {cause}") from error
    found = _state_dicts(stored)
    if len(found) != 1:
        holds = f"several state dicts ({name_some(found)})" if found else "no state dict"
        besides = f", besides {name_some(objects)}" if objects else ""
        raise WeightsError(f"{path} holds {holds}{besides}; save model.state_dict() alone")
    return _without_prefix(found.popitem()[1], path)


def _inert(name: str) -> type:
    """Stand in for a class or function that a pickle names, such as a NumPy score's."""

    def new(cls: type, *args: Any) -> Any:
        # torch lets only a dict take items, and only a listed class take any other state.
        stateful = name.startswith(("numpy.", "pathlib.")) and "dict" not in name.lower()
        return object.__new__(cls) if stateful else OrderedDict()

    return type("Inert", (), {"__new__": new, "__setstate__": lambda self, state: None})


def _state_dicts(stored: Any) -> dict[str, State]:
    def is_state(value: Any) -> bool:
        named = isinstance(value, dict) and all(isinstance(key, str) for key in value)
        return named and bool(value) and all(isinstance(item, Tensor) for item in value.values())

    if is_state(stored):
        return {"": stored}
    inner = stored if isinstance(stored, dict) else {}
    found = {key: value for key, value in inner.items() if is_state(value)}
    return next(({key: found[key]} for key in _USUAL_KEYS if key in found), found)


def _without_prefix(state: State, path: Path) -> State:
    """Undo DataParallel's and torch.compile's prefixes, and that of a module around the model."""
    state = {_WRAPPERS.sub("", key): tensor for key, tensor in state.items()}
    prefixes = [key.removesuffix(_LANDMARK) for key in state if f".{key}".endswith(f".{_LANDMARK}")]
    if len(prefixes) > 1:
        raise WeightsError(f"{path} holds several models ({name_some(prefixes)}); save one alone")
    prefix = "".join(prefixes)
    return {
        key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)
    }
