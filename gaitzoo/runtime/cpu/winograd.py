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


class Winograd:
    """A stride-1 convolution by ``weight`` ``[C', C, t, h, w]``, whose sizes are 1 or 3."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.axes = tuple(axis for axis, size in enumerate(weight.shape[2:]) if size == 3)
        filters = transforms.transform_filters(weight.flatten(2), len(self.axes))
        biases = None if bias is None else transforms.transform_bias(bias, len(self.axes)).flatten()
        self.products = onednn.Linear(filters.flatten(0, 1), biases, groups=len(filters))
        self.channels, self.widest = len(weight), max(weight.shape[:2])
        self.working_set = min(max(_ROWS * len(filters) * self.widest, _SMALLEST_SET), _LARGEST_SET)

    def __call__(self, x: Tensor, valid: bool = False) -> Tensor:
        temporal = 0 in self.axes
        frames, unit = len(x) - 2 * (valid and temporal), TILE if temporal else 1
        values = (POINTS / TILE) ** len(self.axes) * x.shape[1] * x.shape[2] * self.widest
        # Equal steps, since a short remainder would read all the filters for a few rows.
        steps = math.ceil(frames / (unit * max(int(self.working_set / values / unit), 1)))
        step, results = unit * math.ceil(frames / steps / unit), []
        for start in range(0, frames, step):
            first = start + (len(x) - frames) // 2
            context = min(first, temporal)
            chunk = x[first - context : first + step + temporal]
            results.append(self.convolve(chunk, min(step, frames - start), context))
        return results[0] if len(results) == 1 else torch.cat(results)

    def convolve(self, x: Tensor, frames: int, context: int) -> Tensor:
        points = transforms.to_points(x, self.axes, frames, context)
        products = self.products(points.flatten(-2)).unflatten(-1, (-1, self.channels))
        return transforms.from_points(products, self.axes, (frames, *x.shape[1:3]))


class WinogradInTime(Winograd):
    """A 3x3x3 convolution as six 2-D ones, one for each point in time, which keeps tiles small.

    ``spatial(weight, bias)`` makes each of them, and may have a stride.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        spatial: Callable[[Tensor, Tensor | None], Callable[[Tensor], Tensor]],
    ) -> None:
        kernels = transforms.transform_filters(weight.movedim(2, -1), 1)
        biases = [None] * POINTS if bias is None else transforms.transform_bias(bias, 1)
        self.spatial = [spatial(*each) for each in zip(kernels, biases, strict=True)]
        self.axes, self.widest, self.working_set = (0,), max(weight.shape[:2]), _LARGEST_SET

    def convolve(self, x: Tensor, frames: int, context: int) -> Tensor:
        points = transforms.to_points(x, self.axes, frames, context).unbind(3)
        products = torch.stack([f(each) for f, each in zip(self.spatial, points, strict=True)], 3)
        return transforms.from_points(products, self.axes, (frames, *products.shape[1:3]))
