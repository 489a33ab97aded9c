"""Bringing a batch of silhouettes to the size and range that a model takes."""

import torch
import torch.nn.functional as F
from torch import Tensor

_NARROWEST = 5  # Anything narrower is a colour axis.


def fit_frames(clips: Tensor, size: tuple[int, int]) -> Tensor:
    """Cut or zero-pad ``[B, T, H, W]`` about its centre to fit ``size`` (height, width)."""
    height, width = size
    shape = list(clips.shape) if not torch.compiler.is_compiling() else "another shape"
    if clips.ndim != 4 or clips.shape[3] < _NARROWEST:
        raise ValueError(
            f"expected silhouettes [B, T, {height}, W] with no colour axis, got {shape}; "
            "gaitzoo.read_clip makes a clip from masks, and clip[None] makes it a batch"
        )
    if clips.shape[2] != height:
        raise ValueError(
            f"expected frames {height} pixels high, got {shape}; "
            "align them with gaitzoo.read_clip, or call gaitzoo.embed"
        )
    if clips.shape[1] == 0:
        raise ValueError(f"a clip needs at least one frame, got {shape}")
    spare = clips.shape[3] - width
    if spare >= 0:
        return clips[..., spare // 2 : spare // 2 + width]
    return F.pad(clips, (-spare // 2, -spare - -spare // 2))


def to_unit_range(clips: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Convert uint8 in 0..255, or booleans or floats in 0..1, to floats in 0..1."""
    if clips.dtype == torch.uint8:
        return clips.to(dtype) / 255
    if clips.dtype != torch.bool and not clips.is_floating_point():
        raise ValueError(
            f"expected uint8 in 0..255 or floats in 0..1, got {clips.dtype}; "
            "gaitzoo.read_clip converts any mask"
        )
    return clips.to(dtype)
