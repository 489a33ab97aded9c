"""Faster kernels for a training step, switched on for as long as it lasts."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo import layers
from gaitzoo.layers.per_frame import from_images, to_images
from gaitzoo.runtime.attention import FusedAttention
from gaitzoo.runtime.gpu import HalfGroupNorm
from gaitzoo.runtime.known import Known


@contextmanager
def fast_training(model: nn.Module) -> Iterator[None]:
    """Speed up the forward and backward passes in the body, which give first derivatives only.

    On CUDA, attention is fused and holds no attention weights. Known modules change their class
    and get it back afterwards; their tensors stay the same.
    """
    known, changed = Known(), []
    on_cpu = all(parameter.is_cpu for parameter in model.parameters())
    faster: dict[type, type] = (
        {layers.Conv: _StackedFramesConv}
        if on_cpu
        else {layers.DotProductAttention: FusedAttention, nn.GroupNorm: HalfGroupNorm}
    )
    faster[layers.RoPE3D] = _ComplexRoPE
    for module in model.modules():
        if type(module) in faster and known(module):
            changed.append((module, type(module)))
    try:
        for module, cls in changed:
            module.__class__ = faster[cls]
        yield
    finally:
        for module, cls in changed:
            module.__class__ = cls


class _ComplexRoPE(layers.RoPE3D):
    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or x.dtype not in (torch.float32, torch.float64):
            return super().forward(x)
        angles = self.angles(x.dtype, x.device)
        turns = torch.polar(torch.ones_like(angles), angles).repeat(1, x.shape[-2], 1)
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
        return torch.view_as_real(pairs * turns).flatten(-2)


class _StackedFramesConv(layers.Conv):
    """With one input channel, neighbouring frames can stand in as the channels of a 2-D layer."""

    def convolve(self, x: Tensor) -> Tensor:
        if x.shape[-1] > 1 or self.kernel[0] == 1 or self.stride[0] > 1:
            return super().convolve(x)
        frames = F.pad(x[..., 0], (0, 0, 0, 0, self.padding[0], self.padding[0]))
        stacked = frames.unfold(1, self.kernel[0], 1).contiguous()
        weight, stride, padding = self.weight[:, 0], self.stride[1:], self.padding[1:]
        return from_images(
            F.conv2d(to_images(stacked), weight, self.bias, stride, padding), stacked
        )
