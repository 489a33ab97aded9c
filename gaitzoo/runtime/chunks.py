"""Running a model's stages over a clip a chunk at a time, with the same result."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gaitzoo import layers
from gaitzoo.layers import Reach
from gaitzoo.layers.stack import call
from gaitzoo.runtime.known import children
from gaitzoo.runtime.reach import reach_of
from gaitzoo.runtime.rewrite import Rewriter, copy_with
from gaitzoo.runtime.twins import FoldedConv

_STACKS = (layers.Stack, layers.ConvStem, layers.PatchEmbed)


class Step(NamedTuple):
    """A block's twin and its reach. If it ``carries``, its convolutions keep their own context."""

    block: nn.Module
    reach: Reach | None
    carries: bool
    #: The widest feature map that it makes, in channels for each input pixel.
    channels: float


def plan(stages: nn.Module, rewriter: Rewriter) -> list[Step]:
    """List the blocks in running order, with plain stacks opened up."""
    if type(stages) in _STACKS and rewriter.known(stages):
        return [step for member in children(stages) for step in plan(member, rewriter)]
    twin, reach = rewriter(stages), reach_of(stages, rewriter.known)
    conv = next((part for part in twin.modules() if isinstance(part, layers.Conv)), None)
    channels = 0 if conv is None else len(conv.weight) / conv.stride[1] / conv.stride[2]
    sliding = reach is not None and reach.frames > 0
    return [Step(twin, reach, sliding and _can_carry(twin), channels)]


def _can_carry(block: Any) -> bool:
    """Say whether frames meet only in convolutions, whose lag a shortcut can wait for."""
    if type(block) is FoldedConv:
        return block.norm is None
    if type(block) is layers.FocalConv:
        return _can_carry(block.conv)
    convs = [child.conv if type(child) is layers.FocalConv else child for child in children(block)]
    if not all(type(conv) is FoldedConv and _can_carry(conv) for conv in convs):
        return False
    if len(set(convs)) < len(convs):
        return False
    if type(block) is layers.GlobalLocalConv:
        return convs[0].padding[0] == convs[1].padding[0]  # type: ignore[index, return-value]
    residual = type(block) in (layers.ResidualBlock, layers.P3DBlock)
    return residual and (block.shortcut is None or not block.shortcut.padding[0])


class Feeder:
    """Collects a block's input, and runs the block as far as its result is final.

    Args:
        values: about how many to give the block at once.
    """

    def __init__(self, step: Step, values: int) -> None:
        self.step, self.values = step, values
        self.block, self.reach = step.block, step.reach
        self.carriers: list[_Carrier] = []
        self.held: list[Tensor] = []
        # Frame numbers: the first one held, the first without an output, and the next to arrive.
        self.first = self.done = self.end = 0

    def push(self, x: Tensor, coming: int) -> Iterator[tuple[Tensor, int]]:
        """Take frames, of which ``coming`` are to follow. Yield outputs in the same manner."""
        self.held.append(x)
        self.end += x.shape[1]
        if (whole := self.step.reach) is None:
            if not coming:
                yield call(self.block, self._take(), None), 0
            return
        frame = x.shape[2:-1].numel() * max(x.shape[-1], self.step.channels)
        # Enough is left for a last call that does not look like a short clip.
        least = max(whole.frames + 1, whole.shortest)
        batch = max(int(self.values / frame) // 4 * 4, 8, 2 * (least + whole.period))
        while (waiting := self.end - self.done) + coming > 1.5 * batch:
            if self.step.carries and not self.carriers:
                self._start_carrying()
            reach = self.reach or whole
            cut = self.done + batch if waiting > 1.5 * batch else self.end
            cut = min(cut, self.end - max(reach.frames, reach.shortest - 1))
            cut -= (cut - reach.phase) % reach.period
            if cut - self.done < max(batch // 3, least):
                break
            yield self._run(cut, reach), max((self.end - cut + coming) // reach.stride, 1)
        if not coming:
            for carrier in self.carriers:
                carrier.last = True
            yield self._run(None, self.reach or whole), 0

    def fork(self) -> "Feeder":
        """Return a feeder that goes on from here, and leaves this one as it is."""
        twin = copy.copy(self)
        twin.held = [x.clone() for x in self.held]
        if self.carriers:
            twin._start_carrying()
            for new, old in zip(twin.carriers, self.carriers, strict=True):
                new.context, new.waiting = old.context, old.waiting
        return twin

    def _run(self, cut: int | None, reach: Reach) -> Tensor:
        """Return the outputs of the frames up to ``cut``, or to the clip's end."""
        x, first, done = self._take(), self.first, self.done
        if cut is None:
            return call(self.block, x, None)[:, (done - first) // reach.stride :]
        self.done, self.first = cut, max(cut - reach.frames, 0) // reach.period * reach.period
        if self.first < self.end:
            self.held = [x[:, self.first - first :]]
        y = call(self.block, x[:, : cut + reach.frames - first], None)
        return y[:, (done - first) // reach.stride : (cut - first) // reach.stride]

    def _take(self) -> Tensor:
        held, self.held = self.held, []
        return held[0] if len(held) == 1 else torch.cat(held, 1)

    def _start_carrying(self) -> None:
        def carrying(module: nn.Module) -> nn.Module:
            if isinstance(module, FoldedConv):
                self.carriers.append(_Carrier(module))
                return self.carriers[-1]
            return copy_with(module, {name: carrying(c) for name, c in module.named_children()})

        self.carriers = []
        self.block, self.reach = carrying(self.step.block), Reach()


class _Carrier(layers.Block):
    """A convolution that remembers the end of its last input, so that no frame is computed twice.

    Its output lags behind its input until the last call, and its shortcut waits to match.
    """

    def __init__(self, conv: FoldedConv) -> None:
        super().__init__()
        self.conv, self.last = conv, False
        self.context: Tensor | None = None
        self.waiting: Tensor | None = None

    def forward(self, x: Tensor, mask: None = None, shortcut: Tensor | None = None) -> Tensor:
        if margin := self.conv.padding[0]:
            edge = x.new_zeros(()).expand(len(x), margin, *x.shape[2:])
            before = edge if self.context is None else self.context
            x = torch.cat([before, x, *[edge] * self.last], 1)
            self.context = x[:, -2 * margin :].clone()

        def in_step(frames: int) -> Tensor:
            assert shortcut is not None
            ready = shortcut if self.waiting is None else torch.cat([self.waiting, shortcut], 1)
            self.waiting = ready[:, frames:].clone() if ready.shape[1] > frames else None
            return ready[:, :frames]

        return self.conv.run(x, None, None if shortcut is None else in_step, valid=True)
