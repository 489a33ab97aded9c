"""Masks that tell a batch's real frames from its padding."""

import torch
from torch import Tensor


def lengths_to_mask(lengths: Tensor | None, frames: int) -> Tensor | None:
    """``[B]`` -> ``[B, T]``, true for real frames. None, for no padding, passes through."""
    if lengths is None:
        return None
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def stride_mask(mask: Tensor | None, stride: int) -> Tensor | None:
    """``[B, T]`` -> ``[B, T // stride]``, true where all of a run of frames is real."""
    return mask if mask is None or stride == 1 else mask[:, stride - 1 :: stride]


def clip_lengths(x: Tensor, mask: Tensor | None) -> Tensor:
    """Count the real frames of ``x`` ``[B, T, ...]`` -> ``[B]``."""
    if mask is None:
        return torch.full((x.shape[0],), x.shape[1], device=x.device)
    return mask.sum(1)


def fill_padding(x: Tensor, mask: Tensor | None, value: float = 0.0) -> Tensor:
    """Set the padded frames of ``x`` ``[B, T, ...]`` to ``value``."""
    if mask is None:
        return x
    return x.masked_fill(~mask.reshape(*mask.shape, *[1] * (x.ndim - 2)), value)


def take_frames(x: Tensor, index: Tensor) -> Tensor:
    """Pick each clip's own frames: ``[B, T, ...]``, ``[B, T']`` -> ``[B, T', ...]``."""
    first = torch.arange(x.shape[0], device=x.device)[:, None] * x.shape[1]
    picked = x.flatten(0, 1).index_select(0, (first + index).flatten())
    return picked.reshape(*index.shape, *x.shape[2:])
