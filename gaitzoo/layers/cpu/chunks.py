"""Keeping a layer's temporary tensors small enough for the CPU's cache."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gaitzoo.layers.cpu.memory import empty

_VALUES = 2**19


def in_chunks(function: Callable[..., Tensor], x: Tensor, *others: Tensor, axis: int = 0) -> Tensor:
    """Return ``function(x, *others)``, for a function that treats the slices of ``axis`` apart.

    At inference on the CPU it runs on a few slices at a time. Elsewhere that would gain nothing.
    """
    if torch.compiler.is_compiling() or torch.is_grad_enabled() or not x.is_cpu:
        return function(x, *others)
    size = x.shape[axis]
    step = math.ceil(size / max(math.ceil(x.numel() / _VALUES), 1))
    if step == size:
        return function(x, *others)
    out = None
    for start in range(0, size, step):
        length = min(step, size - start)
        chunk = function(*(each.narrow(axis, start, length) for each in (x, *others)))
        if out is None:
            out = empty(chunk, (*chunk.shape[:axis], size, *chunk.shape[axis + 1 :]))
        out.narrow(axis, start, length).copy_(chunk)
    assert out is not None
    return out
