"""The convolution that every model is built from."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo.layers.cpu import winograd
from gaitzoo.layers.norm import BatchNorm
from gaitzoo.layers.padding import fill_padding
from gaitzoo.layers.stack import Block, Reach, from_images, to_images

Triple = tuple[int, int, int]
NormFactory = Callable[[int], Block]
Activation = Literal["relu", "leaky_relu"]


class Conv(Block):
    """``activation(norm(convolution(x)) + shortcut)`` on channels-last clips.

    ``kernel`` and ``stride`` are (time, height, width). An axis is zero-padded by half the kernel,
    unless its stride equals its kernel: that cuts it into patches, and any remainder is dropped.
    """

    reach: Reach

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
        self.reach = Reach(
            frames=self.padding[0],
            period=stride[0],
            stride=stride[0],
            shortest=stride[0],
            only_convs=True,
        )
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, *kernel))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.norm = norm(out_channels) if norm else None
        nn.init.xavier_uniform_(self.weight)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, shortcut: Tensor | None = None
    ) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, T', H', W', C']``, which is the shape of ``shortcut``."""
        x = self.convolve(fill_padding(x, mask) if self.reach.frames else x)
        return self.finish(x, mask, shortcut)

    def finish(self, x: Tensor, mask: Tensor | None, shortcut: Tensor | None) -> Tensor:
        """Apply all that follows the convolution to its output."""
        if self.norm is not None:
            x = self.norm(x, self.reach.output_mask(mask))
        # Writing into a view is free at inference, but costs a copy in the backward pass.
        writable = not torch.is_grad_enabled()
        if shortcut is not None:
            x, writable = x.add_(shortcut) if writable else x + shortcut, True
        if self.activation is None:
            return x
        return (F.relu if self.activation == "relu" else F.leaky_relu)(x, inplace=writable)

    def convolve(self, x: Tensor, *, pad_time: bool = True) -> Tensor:
        """Apply the convolution alone, in the cheapest form that its kernel allows."""
        if self.training and pad_time and self.suits_winograd():
            y = winograd.Convolution.apply(x, self.weight)
            return y if self.bias is None else y + self.bias
        stride, padding = self.stride, (self.padding[0] * pad_time, *self.padding[1:])
        if self.kernel == (1, 1, 1):
            # oneDNN's backward pass for strided 1x1 kernels corrupts memory with few channels.
            x, stride = x[:, :, :: stride[1], :: stride[2]], (1, 1, 1)
        if self.kernel[0] == 1:
            images = F.conv2d(
                to_images(x), self.weight[:, :, 0], self.bias, stride[1:], padding[1:]
            )
            return from_images(images, like=x)
        if x.shape[-1] == 1 and stride[0] == 1 and self.training and x.is_cpu:
            # With one channel, neighbouring frames can stand in as channels: twice as fast.
            frames = F.pad(x[..., 0], (0, 0, 0, 0, padding[0], padding[0]))
            stacked = frames.unfold(1, self.kernel[0], 1).contiguous()
            images = F.conv2d(
                to_images(stacked), self.weight[:, 0], self.bias, stride[1:], padding[1:]
            )
            return from_images(images, like=stacked)
        if self.kernel[1:] == stride[1:] == (1, 1):
            pixels = x.flatten(2, 3).permute(0, 3, 1, 2)
            y = F.conv2d(pixels, self.weight[..., 0], self.bias, stride[:2], padding[:2])
            return y.permute(0, 2, 3, 1).unflatten(2, x.shape[2:4])
        return F.conv3d(x.movedim(-1, 1), self.weight, self.bias, stride, padding).movedim(1, -1)

    def suits_winograd(self) -> bool:
        """Say whether ``winograd`` can run this layer, and faster."""
        return (
            not torch.compiler.is_compiling()
            and not torch.is_autocast_enabled("cpu")
            and self.stride == (1, 1, 1)
            and winograd.pays(self.weight)
        )

    def extra_repr(self) -> str:
        out_channels, in_channels = self.weight.shape[:2]
        return f"{in_channels}, {out_channels}, {self.kernel}, {self.stride}, {self.activation}"
