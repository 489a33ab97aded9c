"""How clips enter a model's stages."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gaitzoo.layers import Stack, lengths_to_mask
from gaitzoo.layers.frames import fit_frames, to_unit_range
from gaitzoo.layers.padding import fill_padding

Lengths = Tensor | Sequence[int] | None


class FrameRule:
    """Which frames a model reads. This one reads them all; some published models do not."""

    def select(self, clips: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """``[B, T, H, W]``, ``[B]`` -> the frames that enter the stages, and their lengths."""
        return clips, lengths

    def feature_lengths(self, lengths: Tensor) -> Tensor:
        """``[B]`` -> how many real frames leave the stages."""
        return lengths


class Backbone(nn.Module):
    """Stages, and the input that they take."""

    stages: Stack
    input_size = (64, 44)
    in_chans = 1
    frame_rule = FrameRule()

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """(H, W), or (H, W, C) for several channels."""
        return self.input_size if self.in_chans == 1 else (*self.input_size, self.in_chans)

    def enter(self, clips: Tensor, lengths: Lengths) -> tuple[Tensor, Tensor | None]:
        """Check the input, and return the stages' ``[B, T, H, W, in_chans]`` and mask."""
        clips = fit_frames(clips, self.input_size, self.in_chans)
        clips, lengths = self.frame_rule.select(clips, _checked(lengths, clips))
        mask = lengths_to_mask(lengths, clips.shape[1])
        dtype = next(self.stages.parameters()).dtype
        scaled = to_unit_range(fill_padding(clips, mask).flatten(3), dtype)
        return scaled.unflatten(3, (-1, self.in_chans)), mask


def _checked(lengths: Lengths, clips: Tensor) -> Tensor | None:
    if lengths is None:
        return None
    lengths = torch.as_tensor(lengths)
    if lengths.shape != clips.shape[:1] or lengths.is_floating_point():
        raise ValueError(f"lengths must be {len(clips)} integers, one a clip; got {lengths}")
    readable = not (torch.compiler.is_compiling() or lengths.is_meta)
    if readable and ((lengths < 1) | (lengths > clips.shape[1])).any():
        raise ValueError(f"lengths must lie between 1 and {clips.shape[1]}, got {lengths.tolist()}")
    return lengths.to(clips.device, torch.long, non_blocking=True)
