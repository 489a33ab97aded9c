"""Copying a model so that later changes to the original do not reach the copy."""

import copy
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

from gaitzoo.layers import LanguageBranch
from gaitzoo.models.stock import own_attributes


def snapshot[M: nn.Module](model: M) -> M:
    """Copy a model's modules and tensors, without gradients.

    Unlike ``deepcopy``, it points patches and hooks that refer to the model's modules at the
    copies, and leaves whatever else they refer to shared, such as a list that a hook fills.
    """
    # A frozen language model is gigabytes that nothing changes.
    frozen = [part for part in model.modules() if type(part) is LanguageBranch and not part.trained]
    copies: dict[int, Any] = {
        id(weight): weight
        for part in frozen
        for weight in part.parameters()
        if not weight.requires_grad
    }
    for tensor in (*model.parameters(), *model.buffers()):
        if id(tensor) in copies:
            continue
        clone = tensor.detach().clone()
        parameter = isinstance(tensor, nn.Parameter)
        copies[id(tensor)] = nn.Parameter(clone, tensor.requires_grad) if parameter else clone
    originals = list(model.modules())
    copies |= {id(module): object.__new__(type(module)) for module in originals}
    for module in originals:
        own = own_attributes(module)
        fields = {
            name: _rebound(value, copies)
            if name in own or not isinstance(value, dict)
            else type(value)({key: _rebound(item, copies) for key, item in value.items()})
            for name, value in vars(module).items()
        }
        vars(copies[id(module)]).update(fields, _compiled_call_impl=None)
    return copies[id(model)]


def _rebound(value: Any, copies: dict[int, Any]) -> Any:
    """Return ``value`` with the model's modules and tensors in it replaced by their copies."""
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, Tensor):
        return value.detach().clone()
    if isinstance(value, MethodType):
        return MethodType(_rebound(value.__func__, copies), _rebound(value.__self__, copies))
    if isinstance(value, partial):
        keywords = {name: _rebound(item, copies) for name, item in value.keywords.items()}
        return partial(_rebound(value.func, copies), *_rebound(value.args, copies), **keywords)
    if type(value) in (tuple, list):
        items = [_rebound(item, copies) for item in value]
        changed = any(new is not old for new, old in zip(items, value, strict=True))
        return type(value)(items) if changed else value
    if isinstance(value, FunctionType) and (value.__closure__ or value.__defaults__):
        return _rebound_function(value, copies)
    return value


def _rebound_function(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    copies[id(function)] = function  # It may refer to itself.
    cells = []
    for cell in function.__closure__ or ():
        old = None if cell == CellType() else cell.cell_contents
        new = old if isinstance(old, Tensor) and id(old) not in copies else _rebound(old, copies)
        cells.append(cell if new is old else CellType(new))
    defaults = _rebound(function.__defaults__, copies)
    twin = FunctionType(function.__code__, function.__globals__, None, defaults, tuple(cells))
    twin.__kwdefaults__ = copy.copy(function.__kwdefaults__)
    copies[id(function)] = twin
    return twin
