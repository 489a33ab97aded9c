"""GaT's tokenisation: a shallow convolutional stem, then a projection to tokens."""

from collections.abc import Sequence
from itertools import pairwise

from gaitzoo.layers.conv import Conv, NormFactory
from gaitzoo.layers.norm import GroupBatchNorm
from gaitzoo.layers.residual import ResidualBlock
from gaitzoo.layers.stack import Block, Stack

_CUBE = (3, 3, 3)


class ConvStem(Stack):
    """One 3-D convolution and then residual blocks: ``(64, 128, 256)`` is [C64, R128, R256].

    ``[B, T, H, W, 1]`` -> ``[B, T, H / stride, W / stride, widths[-1]]``. The last residual block
    has stride 2, if there are at least two.
    """

    def __init__(
        self, widths: Sequence[int] = (64, 128, 256), *, norm: NormFactory = GroupBatchNorm
    ) -> None:
        stride = 2 if len(widths) > 2 else 1
        blocks: list[Block] = [Conv(1, width, kernel=_CUBE) for width in widths[:1]]
        for index, (narrow, wide) in enumerate(pairwise(widths), start=2):
            step = stride if index == len(widths) else 1
            blocks.append(ResidualBlock(narrow, wide, stride=step, kernel=_CUBE, first_norm=norm))
        super().__init__(*blocks)
        self.stride, self.out_channels = stride, widths[-1] if widths else 1


class PatchEmbed(Stack):
    """``[B, T, H, W, 1]`` -> tokens ``[B, T, H / 4, W / 4, dim]``.

    The projection takes whatever stride the stem leaves, with a kernel that covers it.
    """

    def __init__(
        self,
        dim: int = 288,
        *,
        stem: Sequence[int] = (64, 128, 256),
        norm: NormFactory = GroupBatchNorm,
    ) -> None:
        convolutions = ConvStem(stem, norm=norm)
        stride = 4 // convolutions.stride
        size = 2 * stride - 1
        projection = Conv(
            convolutions.out_channels,
            dim,
            kernel=(3, size, size),
            stride=(1, stride, stride),
            norm=None,
            activation=None,
            bias=True,
        )
        super().__init__(convolutions, projection)
