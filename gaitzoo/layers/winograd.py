"""Winograd's F(4, 3) convolution for the CPU, along every axis where the kernel is 3 long.

Four outputs of a 3-tap filter need 6 multiplications in place of 12, and the saving compounds:
4x for a 3x3 kernel and 8x for 3x3x3. Inputs and filters are evaluated as polynomials at six
points, multiplied there, and interpolated back (Lavin and Gray, 2016). The multiplication is one
batched matrix product. Each transform is a sparse linear map over pixels, which is just what
``embedding_bag`` computes, with tiling and zero padding written into its indices.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_TILE, _POINTS = 4, 6
# Transformed values held at once: enough rows for the product, few enough for the cache.
_WORKING_SET = 3 * 2**20


def _evaluation(coefficients: int) -> np.ndarray:
    # These points round several times better than the usual 0, +-1, +-2. The last is infinity.
    finite = np.vander([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2], coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


_FILTER, _OUTPUT = _evaluation(3), _evaluation(_TILE)
_INPUT = np.linalg.inv(_evaluation(_POINTS)).T.round(12)

Step = Literal["input", "gradient", "output"]


def pays(weight: Tensor) -> bool:
    """Say whether a stride-1 ``weight`` ``[C', C, t, h, w]`` is wide enough to gain."""
    if weight.device.type != "cpu" or weight.dtype != torch.float32:
        return False
    if not set(weight.shape[2:]) <= {1, 3}:
        return False
    narrowest = {0: math.inf, 1: 128, 2: 64, 3: 32}[len(_axes(weight.shape[2:]))]
    return min(weight.shape[:2]) >= narrowest


def transform_filters(weight: Tensor) -> Tensor:
    """``[C', C, t, h, w]`` -> ``[t', h', w', C, C']``, where each 3 has become 6."""
    kernel = weight.shape[2:]
    taps = weight.permute(2, 3, 4, 1, 0).flatten(0, 2)
    points = _filter_matrix(kernel) @ taps.flatten(1)
    return points.view(*(_POINTS if size == 3 else 1 for size in kernel), *taps.shape[1:])


def apply_filters(x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    """Convolve ``[B, T, H, W, C]`` -> ``[B, T, H, W, C']`` with zero padding, without gradients."""
    axes, matrices = _axes(filters.shape[:3]), filters.flatten(0, 2)
    out = x.new_empty(*x.shape[:-1], filters.shape[-1])
    for tiles, target in _tiles(x, out, axes):
        y = torch.bmm(tiles.flatten(1, -2), matrices).view(*tiles.shape[:-1], -1)
        for axis in axes:
            y = _transform(y, axis, "output", target.shape[axis])
        torch.add(y[0], 0 if bias is None else bias, out=target)
    return out


class Convolution(torch.autograd.Function):
    """``apply(x, weight)``: the same convolution, with both gradients by Winograd too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return apply_filters(x, transform_filters(weight))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        grad_x = grad_weight = None
        if ctx.needs_input_grad[0]:
            grad_x = apply_filters(grad, transform_filters(weight.transpose(0, 1).flip(2, 3, 4)))
        if ctx.needs_input_grad[1]:
            grad_weight = _weight_gradient(x, grad.contiguous(), weight.shape[2:])
        return grad_x, grad_weight


def _weight_gradient(x: Tensor, grad: Tensor, kernel: Sequence[int]) -> Tensor:
    axes = _axes(kernel)
    total = x.new_zeros(_POINTS ** len(axes), grad.shape[-1], x.shape[-1])
    for tiles, target in _tiles(x, grad, axes):
        spread = target.contiguous()[None]
        for axis in reversed(axes):
            spread = _transform(spread, axis, "gradient", target.shape[axis])
        total.baddbmm_(spread.flatten(1, -2).mT, tiles.flatten(1, -2))
    return (total.flatten(1).T @ _filter_matrix(kernel)).view(*total.shape[1:], *kernel)


def _axes(kernel: Sequence[int]) -> list[int]:
    """List the axes of ``[B, T, H, W, C]`` along which a kernel is longer than 1."""
    return [axis for axis, size in enumerate(kernel, start=1) if size > 1]


def _filter_matrix(kernel: Sequence[int]) -> Tensor:
    matrix = np.ones((1, 1))
    for _ in _axes(kernel):
        matrix = np.kron(matrix, _FILTER)
    return torch.from_numpy(matrix).float()


def _tiles(x: Tensor, out: Tensor, axes: list[int]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield ``x`` transformed, ``[points, b, t, h, w, C]``, a few frames at a time.

    Each piece comes with the part of ``out`` that it determines.
    """
    if 1 not in axes:
        x, out = x.flatten(0, 1)[None], out.flatten(0, 1)[None]
    clips, frames, height, width, channels = x.shape
    growth = (_POINTS / _TILE) ** len(axes)
    fit = int(_WORKING_SET / (growth * height * width * max(channels, out.shape[-1])))
    # Equal steps, since a short remainder would read all the filters for a few rows.
    step = math.ceil(frames / math.ceil(frames / max(fit, _TILE)))
    step = _TILE * math.ceil(step / _TILE) if 1 in axes else step
    together = max(1, fit // frames)
    for clip, start in product(range(0, clips, together), range(0, frames, step)):
        before, after = (min(start, 1), 1) if 1 in axes else (0, 0)
        target = out[clip : clip + together, start : start + step]
        tiles = x[clip : clip + together, start - before : start + step + after].contiguous()[None]
        for axis in reversed(axes):
            tiles = _transform(tiles, axis, "input", target.shape[axis], before * (axis == 1))
        yield tiles, target


def _transform(x: Tensor, axis: int, step: Step, outputs: int, before: int = 0) -> Tensor:
    """Move one axis of ``[points, B, T, H, W, C]`` to or from the six points."""
    points, *shape = x.shape
    length, outer = shape[axis], points * math.prod(shape[:axis])
    rows = x.view(outer * length, -1)
    if step == "output":
        points, outer, shape[axis] = points // _POINTS, outer // _POINTS, outputs
    else:
        points, shape[axis] = points * _POINTS, math.ceil(outputs / _TILE)
    sources, offsets, weights = _sparse_map(step, outer, length, outputs, before)
    mixed = F.embedding_bag(
        sources, rows, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )
    return mixed.view(points, *shape)


@lru_cache(maxsize=256)
def _sparse_map(
    step: Step, outer: int, length: int, outputs: int, before: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Build a transform as compressed sparse rows; the last axis below is the one summed."""
    if step == "output":
        line, position, point = np.ogrid[:outer, :outputs, :_POINTS]
        sources = (point * outer + line) * length + position // _TILE
        weights = _OUTPUT[point, position % _TILE]
    else:
        matrix, first = (_INPUT, before - 1) if step == "input" else (_OUTPUT, 0)
        tiles, taps = math.ceil(outputs / _TILE), matrix.shape[1]
        point, line, tile, tap = np.ogrid[:_POINTS, :outer, :tiles, :taps]
        position = first + _TILE * tile + tap
        sources = line * length + position
        weights = matrix[point, tap] * ((position >= 0) & (position < length))
    sources, weights = np.broadcast_arrays(sources.astype(np.int32), weights.astype(np.float32))
    used = weights != 0
    offsets = np.cumulative_sum(used.sum(-1).ravel(), dtype=np.int32, include_initial=True)
    with torch.inference_mode(False):
        return (
            torch.from_numpy(sources[used]),
            torch.from_numpy(offsets),
            torch.from_numpy(weights[used]),
        )
