"""What all blocks have in common, and the container that chains them."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gaitzoo.layers.padding import stride_mask


class Block(nn.Module):
    """A layer called as ``block(x, mask)``: ``[B, T, H, W, C]``, and ``[B, T]`` or None.

    The mask is true for real frames, which come first. What a block returns for padded frames
    is finite and otherwise unspecified. One that shortens clips sets ``temporal_stride``, its
    input frames to an output frame, so that the mask can follow.
    """


class Stack(nn.Sequential, Block):
    """``nn.Sequential`` that hands the mask to the members that take one."""

    grad_checkpointing = False

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> the last member's output."""
        for output in self.outputs(x, mask):
            x = output
        return x

    def outputs(self, x: Tensor, mask: Tensor | None = None) -> Iterator[Tensor]:
        """Yield the output of each member in turn."""
        for member in self:
            recompute = self.grad_checkpointing and not isinstance(member, Stack)
            x = (_checkpointed if recompute and torch.is_grad_enabled() else call)(member, x, mask)
            mask = stride_mask(mask, getattr(member, "temporal_stride", 1))
            yield x

    @property
    def temporal_stride(self) -> int:
        return math.prod([getattr(member, "temporal_stride", 1) for member in self])


def call(module: nn.Module, x: Tensor, mask: Tensor | None) -> Tensor:
    """Run a block with the mask, and an ordinary module, such as ``nn.Dropout``, without."""
    if isinstance(module, Block):
        return module(x, mask)
    code = type(module).forward.__code__
    return module(x, mask) if "mask" in code.co_varnames[: code.co_argcount] else module(x)


def _checkpointed(module: nn.Module, x: Tensor, mask: Tensor | None) -> Tensor:
    if torch.compiler.is_compiling():
        return checkpoint(call, module, x, mask, use_reentrant=False)
    calls = 0

    def run(x: Tensor) -> Tensor:
        nonlocal calls
        calls += 1
        # The recomputation must not count the batch a second time in BatchNorm's averages.
        saved = [(buffer, buffer.clone()) for buffer in module.buffers() if calls > 1]
        try:
            return call(module, x, mask)
        finally:
            for buffer, value in saved:
                buffer.data.copy_(value)

    return checkpoint(run, x, use_reentrant=False)
