"""What all blocks have in common, and the container that chains them."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class Reach:
    """How a block looks along time, which says where a long clip may be cut into pieces.

    Attributes:
        frames: the context that it needs on each side of a cut.
        period: it groups frames in runs of this many, so a piece must begin at a multiple.
        phase: the groups end at ``phase + k * period``.
        stride: input frames to an output frame.
        shortest: it treats clips of fewer frames differently.
        only_convs: frames meet only inside its ``Conv`` layers, and branches that have been
            through different numbers of them only in their ``shortcut``.
    """

    frames: int = 0
    period: int = 1
    phase: int = 0
    stride: int = 1
    shortest: int = 1
    only_convs: bool = False

    def output_mask(self, mask: Tensor | None) -> Tensor | None:
        """``[B, T]`` -> ``[B, T // stride]``."""
        if mask is None or self.stride == 1:
            return mask
        return mask[:, self.stride - 1 :: self.stride]


class Block(nn.Module):
    """A layer called as ``block(x, mask)``: ``[B, T, H, W, C]``, and ``[B, T]`` or None.

    The mask is true for real frames, which come first. What a block returns for padded frames
    is finite and otherwise unspecified.
    """

    #: None, the safe default, means that the block must see the whole clip.
    reach: Reach | None = None


class Stack(nn.Sequential, Block):
    """``nn.Sequential`` for blocks: it hands the mask on and can checkpoint activations."""

    grad_checkpointing = False

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> the last block's output."""
        for output in self.outputs(x, mask):
            x = output
        return x

    def outputs(self, x: Tensor, mask: Tensor | None = None) -> Iterator[Tensor]:
        """Yield the output of each member in turn."""
        for block in self:
            if self.grad_checkpointing and torch.is_grad_enabled() and not isinstance(block, Stack):
                x = _checkpointed(block, x, mask)
            else:
                x = block(x, mask)
            for member in _opened(block):
                mask = reach.output_mask(mask) if (reach := reach_of(member)) else mask
            yield x

    def blocks(self) -> Iterator[nn.Module]:
        """Yield the blocks in running order, with nested stacks opened up."""
        for block in self:
            yield from _opened(block)


def reach_of(block: nn.Module) -> Reach | None:
    """Return a block's reach; a module that declares none must see the whole clip."""
    return block.reach if isinstance(block, Block) else None


def _opened(block: nn.Module) -> list[nn.Module]:
    return list(block.blocks()) if isinstance(block, Stack) else [block]


def _checkpointed(block: nn.Module, x: Tensor, mask: Tensor | None) -> Tensor:
    if torch.compiler.is_compiling():
        return checkpoint(block, x, mask, use_reentrant=False)
    calls = 0

    def run(x: Tensor) -> Tensor:
        nonlocal calls
        calls += 1
        # The recomputation must not count the batch a second time in BatchNorm's averages.
        saved = [(buffer, buffer.clone()) for buffer in block.buffers() if calls > 1]
        try:
            return block(x, mask)
        finally:
            for buffer, value in saved:
                buffer.data.copy_(value)

    return checkpoint(run, x, use_reentrant=False)


def to_images(x: Tensor) -> Tensor:
    """View ``[B, T, H, W, C]`` as channels-last images ``[B T, C, H, W]``."""
    return x.flatten(0, 1).permute(0, 3, 1, 2)


def from_images(images: Tensor, like: Tensor) -> Tensor:
    """Undo ``to_images``, with the B and T of ``like``."""
    x = images.permute(0, 2, 3, 1)
    return x.reshape(like.shape[0], like.shape[1], *x.shape[1:])


class PerFrame(Block):
    """Apply an image layer, such as ``nn.MaxPool2d``, to every frame."""

    reach = Reach()

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, T, H', W', C']``."""
        return from_images(self.layer(to_images(x)), like=x)


class PerToken(PerFrame):
    """Apply a layer that acts on the last axes, such as ``nn.LayerNorm``."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> whatever the layer makes of it."""
        return self.layer(x)
