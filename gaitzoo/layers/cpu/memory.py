"""Allocating the CPU's large, short-lived tensors."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_CACHE_LINE = 64


def empty(like: Tensor, shape: Sequence[int]) -> Tensor:
    """``like.new_empty(shape)``, through NumPy on the CPU.

    glibc cannot reuse a freed block for torch's next aligned one of the same size, so a stream of
    equal pieces doubles the heap. NumPy's blocks are reused, and get huge pages.
    """
    if not like.is_cpu or 0 in shape:
        return like.new_empty(tuple(shape))
    size = math.prod(shape) * like.element_size()
    block = np.empty(size + _CACHE_LINE, np.uint8)
    start = -block.ctypes.data % _CACHE_LINE
    return torch.from_numpy(block[start : start + size]).view(like.dtype).view(*shape)


def join_frames(pieces: Sequence[Tensor]) -> Tensor:
    """``torch.cat(pieces, 1)`` into such a tensor, without gradients."""
    first = pieces[0]
    shape = (len(first), sum(piece.shape[1] for piece in pieces), *first.shape[2:])
    out, start = empty(first, shape), 0
    for piece in pieces:
        out[:, start : (start := start + piece.shape[1])] = piece
    return out
