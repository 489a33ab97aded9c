"""Bringing a batch of silhouettes to the size and range that a model takes."""

import torch
import torch.nn.functional as F
from torch import Tensor

_NARROWEST = 5  # Anything narrower is a colour axis.
#: A clip whose values are all under this holds labels, such as 0 and 1, and not grey levels.
LABELS_BELOW = 64


def fit_frames(clips: Tensor, size: tuple[int, int], channels: int = 1) -> Tensor:
    """Cut or zero-pad ``[B, T, H, W]``, or ``[B, T, H, W, channels]``, to ``size``'s width."""
    height, width = size
    shape = list(clips.shape) if not torch.compiler.is_compiling() else "another shape"
    if channels > 1 and clips.shape[4:] != (channels,):
        raise ValueError(f"expected maps [B, T, {height}, W, {channels}], got {shape}")
    if channels == 1 and (clips.ndim != 4 or clips.shape[3] < _NARROWEST):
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
        return clips[:, :, :, spare // 2 : spare // 2 + width]
    return F.pad(clips, (0, 0) * (channels > 1) + (-spare // 2, -spare - -spare // 2))


def to_unit_range(clips: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Bring each clip of ``[..., T, H, W]`` to floats in 0..1, from 0..255, 0..1 or labels.

    The choice is made in tensors, so it neither waits for a GPU nor branches in a trace.
    """
    x = clips.to(torch.promote_types(dtype, torch.float32))
    values = x.detach().flatten(-3)
    lowest, peak = values.amin(-1)[..., None, None, None], values.amax(-1)[..., None, None, None]
    # Floats a little outside 0..1 come from noise or normalisation, and stay as they are.
    fractions = ((peak < 2) & (peak > 1.001 / 255)) | (lowest < 0) | (peak == 0)
    grey = peak >= LABELS_BELOW
    labels = ~(grey | (fractions & clips.is_floating_point()))
    return torch.where(labels, x.sign(), x / torch.where(grey, peak.clamp(min=255), 1)).to(dtype)
