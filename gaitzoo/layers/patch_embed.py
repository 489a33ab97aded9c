"""GaT's tokenisation: a shallow convolutional stem, then a projection to tokens."""

import math
from collections.abc import Sequence

from gaitzoo.layers.conv import Conv, NormFactory, Triple
from gaitzoo.layers.norm import GroupBatchNorm
from gaitzoo.layers.residual import ResidualBlock
from gaitzoo.layers.stack import Block, Stack


class ConvStem(Stack):
    """One 3-D convolution and then residual blocks: ``(64, 128, 256)`` is [C64, R128, R256].

    ``[B, T, H, W, in_chans]`` -> ``[B, T, H / stride, W / stride, widths[-1]]``.

    Args:
        strides: of the first layers; any others have 1. By default the last residual block has
            stride 2.
        frames: the kernel in time of the residual blocks.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 128, 256),
        *,
        in_chans: int = 1,
        strides: Sequence[int] | None = None,
        frames: int = 3,
        norm: NormFactory = GroupBatchNorm,
    ) -> None:
        if strides is None:
            strides = [2 if 0 < index == len(widths) - 1 else 1 for index in range(len(widths))]
        strides = [*strides, *[1] * len(widths)][: len(widths)]
        blocks: list[Block] = []
        channels = in_chans
        for width, stride in zip(widths, strides, strict=True):
            blocks.append(
                ResidualBlock(
                    channels, width, stride=stride, kernel=(frames, 3, 3), first_norm=norm
                )
                if blocks
                else Conv(
                    channels, width, kernel=_covering(3, max(stride, 2)), stride=(1, stride, stride)
                )
            )
            channels = width
        super().__init__(*blocks)
        self.stride, self.out_channels = math.prod(strides), channels


class PatchEmbed(Stack):
    """``[B, T, H, W, in_chans]`` -> tokens ``[B, T, H / patch, W / patch, dim]``.

    The projection takes whatever stride the stem leaves. The other options are ``ConvStem``'s.
    """

    def __init__(
        self,
        dim: int = 288,
        *,
        in_chans: int = 1,
        patch: int = 4,
        stem: Sequence[int] = (64, 128, 256),
        strides: Sequence[int] | None = None,
        frames: int = 3,
        norm: NormFactory = GroupBatchNorm,
    ) -> None:
        convolutions = ConvStem(stem, in_chans=in_chans, strides=strides, frames=frames, norm=norm)
        stride, remainder = divmod(patch, convolutions.stride)
        if remainder:
            raise ValueError(
                f"the stem's stride, {convolutions.stride}, must divide the patch, {patch}"
            )
        projection = Conv(
            convolutions.out_channels,
            dim,
            kernel=_covering(frames, stride),
            stride=(1, stride, stride),
            norm=None,
            activation=None,
            bias=True,
        )
        super().__init__(convolutions, projection)


def _covering(frames: int, stride: int) -> Triple:
    """Return the smallest centred kernel that leaves no pixel out at this stride."""
    return frames, 2 * stride - 1, 2 * stride - 1
