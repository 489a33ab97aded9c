"""The convolution that every model is built from."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo.layers.norm import BatchNorm
from gaitzoo.layers.padding import fill_padding, stride_mask
from gaitzoo.layers.per_frame import from_images, to_images
from gaitzoo.layers.stack import Block, call

Triple = tuple[int, int, int]
NormFactory = Callable[[int], nn.Module]
Activation = Literal["relu", "leaky_relu"]


class Conv(Block):
    """``activation(norm(convolution(x)) + shortcut)`` on channels-last clips.

    ``kernel`` and ``stride`` are (time, height, width). An axis is zero-padded by half the kernel,
    unless its stride equals its kernel: that cuts it into patches, and any remainder is dropped.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel: Triple = (1, 3, 3),
        stride: Triple = (1, 1, 1),
        norm: NormFactory | None = BatchNorm,
        activation: Activation | None = "relu",
        bias: bool = False,
    ) -> None:
        super().__init__()
        if stride[0] not in (1, kernel[0]):
            raise ValueError(f"the stride in time must be 1 or the kernel's {kernel[0]}")
        self.kernel, self.stride, self.activation = kernel, stride, activation
        self.padding = tuple(0 if k == s else k // 2 for k, s in zip(kernel, stride, strict=True))
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, *kernel))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.norm = norm(out_channels) if norm else None
        nn.init.xavier_uniform_(self.weight)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, shortcut: Tensor | None = None
    ) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, T', H', W', C']``, which is the shape of ``shortcut``."""
        x = self.convolve(fill_padding(x, mask) if self.padding[0] else x)
        if self.norm is not None:
            x = call(self.norm, x, stride_mask(mask, self.temporal_stride))
        if shortcut is not None:
            x = x + shortcut
        return x if self.activation is None else getattr(F, self.activation)(x)

    def convolve(self, x: Tensor) -> Tensor:
        """Apply the convolution alone."""
        return convolve(x, self.weight, self.bias, self.stride, self.padding)

    @property
    def temporal_stride(self) -> int:
        return self.stride[0]

    def extra_repr(self) -> str:
        out_channels, in_channels = self.weight.shape[:2]
        return f"{in_channels}, {out_channels}, {self.kernel}, {self.stride}, {self.activation}"


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Triple, padding: tuple[int, ...]
) -> Tensor:
    """``F.conv3d`` for channels-last clips. A kernel that is one frame long is a 2-D one."""
    if weight.shape[2:] == (1, 1, 1):
        # The same result. oneDNN's backward pass for strided 1x1 kernels corrupts memory.
        x, stride = x[:, :, :: stride[1], :: stride[2]], (1, 1, 1)
    if weight.shape[2] == 3 and padding[0] == 1 == x.shape[1]:
        # A lone frame meets only the middle tap. oneDNN's bfloat16 kernel gets this case wrong.
        weight = weight[:, :, 1:2]
    if weight.shape[2] == 1:
        return from_images(
            F.conv2d(to_images(x), weight[:, :, 0], bias, stride[1:], padding[1:]), x
        )
    return F.conv3d(x.movedim(-1, 1), weight, bias, stride, padding).movedim(1, -1)
