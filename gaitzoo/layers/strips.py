"""Convolutions that see one horizontal strip of the body at a time."""

import torch
from einops import rearrange
from torch import Tensor, nn

from gaitzoo.layers.conv import Conv, Triple
from gaitzoo.layers.per_frame import PerFrame
from gaitzoo.layers.stack import Block


def leaky_conv(in_channels: int, out_channels: int, kernel: Triple = (1, 3, 3)) -> Conv:
    """The unnormalised convolution and leaky ReLU of GaitSet, GaitPart and GaitGL."""
    return Conv(in_channels, out_channels, kernel=kernel, norm=None, activation="leaky_relu")


def halve() -> PerFrame:
    """Their 2x2 max pooling."""
    return PerFrame(nn.MaxPool2d(2))


class FocalConv(Block):
    """Apply one convolution to each of ``strips`` equal strips, each zero-padded on its own."""

    def __init__(self, conv: Conv, *, strips: int) -> None:
        super().__init__()
        self.conv, self.strips = conv, strips

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, T, H, W, C']``; ``strips`` must divide H."""
        strips = rearrange(x, "b t (s h) w c -> (b s) t h w c", s=self.strips)
        if mask is not None:
            mask = mask[:, None].expand(-1, self.strips, -1).flatten(0, 1)
        return rearrange(self.conv(strips, mask), "(b s) t h w c -> b t (s h) w c", s=self.strips)

    @property
    def temporal_stride(self) -> int:
        return self.conv.temporal_stride


class GlobalLocalConv(Block):
    """GaitGL's layer: a whole-frame and a focal 3-D convolution, summed or stacked in height."""

    def __init__(
        self, in_channels: int, out_channels: int, *, strips: int, stacked: bool = False
    ) -> None:
        super().__init__()
        self.whole = leaky_conv(in_channels, out_channels, (3, 3, 3))
        self.local = FocalConv(leaky_conv(in_channels, out_channels, (3, 3, 3)), strips=strips)
        self.stacked = stacked

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, T, H, W, C']``, or twice the height if stacked."""
        whole, local = self.whole(x, mask), self.local(x, mask)
        return torch.cat([whole, local], 2) if self.stacked else whole + local
