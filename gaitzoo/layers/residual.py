"""Residual blocks: 2-D, 3-D and pseudo-3-D."""

from torch import Tensor

from gaitzoo.layers.conv import Conv, NormFactory, Triple
from gaitzoo.layers.norm import BatchNorm
from gaitzoo.layers.stack import Block


class ResidualBlock(Block):
    """Two convolutions and a shortcut. The first carries the spatial stride and the new width."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        stride: int = 1,
        kernel: Triple = (1, 3, 3),
        first_norm: NormFactory = BatchNorm,
    ) -> None:
        super().__init__()
        strides = (1, stride, stride)
        self.conv1 = Conv(in_channels, out_channels, kernel=kernel, stride=strides, norm=first_norm)
        self.conv2 = Conv(out_channels, out_channels, kernel=kernel)
        self.shortcut = None
        if stride > 1 or in_channels != out_channels:
            self.shortcut = Conv(
                in_channels, out_channels, kernel=(1, 1, 1), stride=strides, activation=None
            )

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, T, H / stride, W / stride, C']``."""
        branch = self.between(self.conv1(x, mask), mask)
        return self.conv2(branch, mask, x if self.shortcut is None else self.shortcut(x, mask))

    def between(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """What happens between the two convolutions; subclasses mix frames here."""
        return x


class P3DBlock(ResidualBlock):
    """A 2-D residual block with a residual temporal convolution in its middle."""

    def __init__(self, in_channels: int, out_channels: int, *, stride: int = 1) -> None:
        super().__init__(in_channels, out_channels, stride=stride)
        self.temporal = Conv(out_channels, out_channels, kernel=(3, 1, 1))

    def between(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return self.temporal(x, mask, x)
