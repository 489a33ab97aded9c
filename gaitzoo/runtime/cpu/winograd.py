"""Winograd's F(4, 3) convolution, along every axis where the kernel is 3 long.

Four outputs of a 3-tap filter need 6 multiplications in place of 12, and the saving compounds:
4x for a 3x3 kernel and 8x for 3x3x3. Each class maps one clip ``[T, H, W, C]`` to its result. A
clip that starts and ends with a frame of context (``valid``) is not padded in time.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gaitzoo.runtime.cpu import onednn
from gaitzoo.runtime.cpu import winograd_transforms as transforms
from gaitzoo.runtime.cpu.winograd_transforms import POINTS, TILE

# Transformed values held at once: enough rows to repay reading the filters, within the cache.
_ROWS, _SMALLEST_SET, _LARGEST_SET = 200, 2**19, 2**22


class _BatchedProducts:
    """``[tiles, points, C]`` -> ``[tiles, points, C']``, by ``filters`` ``[points, C', C]``."""

    def __init__(self, filters: Tensor) -> None:
        self.filters = filters.mT

    def __call__(self, tiles: Tensor) -> Tensor:
        return torch.bmm(tiles.transpose(0, 1), self.filters).transpose(0, 1)


class _GroupedProducts:
    """The same as one grouped 1x1 convolution."""

    def __init__(self, filters: Tensor) -> None:
        self.linear = onednn.Linear(filters.flatten(0, 1), None, groups=len(filters))

    def __call__(self, tiles: Tensor) -> Tensor:
        return self.linear(tiles.flatten(1)).unflatten(1, (tiles.shape[1], -1))


class Winograd:
    """A stride-1 convolution by ``weight`` ``[C', C, t, h, w]``, whose sizes are 1 or 3."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.axes = tuple(axis for axis, size in enumerate(weight.shape[2:]) if size == 3)
        filters = transforms.transform_filters(weight.flatten(2), len(self.axes))
        self.products = (_GroupedProducts if onednn.beats_mkl() else _BatchedProducts)(filters)
        self.bias, self.widest = bias, max(weight.shape[:2])
        self.working_set = min(max(_ROWS * len(filters) * self.widest, _SMALLEST_SET), _LARGEST_SET)

    def __call__(self, x: Tensor, valid: bool = False) -> Tensor:
        temporal, out = 0 in self.axes, None
        frames, unit = len(x) - 2 * (valid and temporal), TILE if temporal else 1
        values = (POINTS / TILE) ** len(self.axes) * x.shape[1] * x.shape[2] * self.widest
        # Equal steps, since a short remainder would read all the filters for a few rows.
        steps = math.ceil(frames / (unit * max(int(self.working_set / values / unit), 1)))
        step = unit * math.ceil(frames / steps / unit)
        for start in range(0, frames, step):
            first = start + (len(x) - frames) // 2
            context = min(first, temporal)
            chunk = x[first - context : first + step + temporal]
            y = self.convolve(chunk, min(step, frames - start), context)
            if out is None:
                out = y if len(y) == frames else y.new_empty(frames, *y.shape[1:])
            if self.bias is not None or out is not y:  # Moved while it is still in the cache.
                torch.add(y, 0 if self.bias is None else self.bias, out=out[start : start + step])
        assert out is not None
        return out

    def convolve(self, x: Tensor, frames: int, context: int) -> Tensor:
        points = transforms.to_points(x, self.axes, frames, context)
        products = self.products(points.flatten(0, 2))
        return transforms.from_points(products, self.axes, (frames, *x.shape[1:3]))


class WinogradInTime(Winograd):
    """A 3x3x3 convolution as six 2-D ones, one for each point in time, which keeps tiles small.

    ``spatial(weight)`` makes each of them, and may have a stride.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        spatial: Callable[[Tensor], Callable[[Tensor], Tensor]],
    ) -> None:
        kernels = transforms.transform_filters(weight.movedim(2, -1), 1)
        self.spatial, self.bias = [spatial(kernel) for kernel in kernels], bias
        self.axes, self.widest, self.working_set = (0,), max(weight.shape[:2]), _LARGEST_SET

    def convolve(self, x: Tensor, frames: int, context: int) -> Tensor:
        points = transforms.to_points(x, self.axes, frames, context).unbind(3)
        products = torch.stack([f(each) for f, each in zip(self.spatial, points, strict=True)])
        size = (frames, *products.shape[2:4])
        return transforms.from_points(products.flatten(1, 3).transpose(0, 1), self.axes, size)
