"""Winograd's F(4, 3) convolution for the CPU, along every axis where the kernel is 3 long.

Four outputs of a 3-tap filter need 6 multiplications in place of 12, and the saving compounds:
4x for a 3x3 kernel and 8x for 3x3x3. The multiplications are one batched matrix product.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitzoo.layers.cpu.memory import empty
from gaitzoo.layers.cpu.winograd_transforms import POINTS, TILE, Scratch, filter_matrix
from gaitzoo.layers.stack import from_images, to_images

# Transformed values held at once: enough rows to repay reading the filters, within the cache.
_ROWS, _SMALLEST_SET, _LARGEST_SET = 200, 2**19, 2**22
_INNER, _OUTER = Scratch(), Scratch()


def pays(weight: Tensor) -> bool:
    """Say whether a stride-1 ``weight`` ``[C', C, t, h, w]`` is wide enough to gain."""
    if not weight.is_cpu or weight.dtype != torch.float32 or not set(weight.shape[2:]) <= {1, 3}:
        return False
    narrowest = {0: math.inf, 1: 128, 2: 64, 3: 32}[len(_axes(weight.shape[2:]))]
    return min(weight.shape[:2]) >= narrowest


def transform_filters(weight: Tensor) -> Tensor:
    """``[C', C, t, h, w]`` -> ``[t', h', w', C, C']``, where each 3 has become 6."""
    kernel = weight.shape[2:]
    points = filter_matrix(len(_axes(kernel))) @ weight.flatten(0, 1).flatten(1).T
    return points.view(*(POINTS if size == 3 else 1 for size in kernel), *weight.shape[:2]).mT


def transform_time(weight: Tensor) -> list[Tensor]:
    """``[C', C, 3, 3, 3]`` -> six 2-D kernels ``[C', C, 3, 3]``, only twice the size."""
    kernels = torch.einsum("pt,oithw->poihw", filter_matrix(1), weight)
    return [kernel.clone(memory_format=torch.channels_last) for kernel in kernels]


def apply_filters(
    x: Tensor, filters: Tensor, bias: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """Convolve ``[B, T, H, W, C]`` -> ``[B, T, H, W, C']`` with zero padding, without gradients.

    Given an ``out`` of T - 2 frames, it does not pad in time.
    """
    out = empty(x, (*x.shape[:-1], filters.shape[-1])) if out is None else out
    axes, matrices = _axes(filters.shape[:3]), filters.flatten(0, 2)
    if axes == [1, 2, 3]:  # One point in time after another, so that the tiles stay in the cache.
        return _along_time(
            x, out, [partial(apply_filters, filters=each) for each in filters.split(1)], bias
        )
    for piece, before, target in _pieces(x, out, axes, _working_set(matrices)):
        tiles = _to_points(_INNER, piece, before, target, axes)
        products = _INNER.next([*tiles.shape[:-1], out.shape[-1]])
        torch.bmm(tiles.flatten(1, -2), matrices, out=products.flatten(1, -2))
        _from_points(_INNER, products, target, axes, bias)
    return out


def apply_along_time(
    x: Tensor, kernels: list[Tensor], bias: Tensor | None, stride: Sequence[int], out: Tensor
) -> Tensor:
    """As ``apply_filters`` for ``transform_time``'s kernels, which may have a spatial stride."""

    def direct(x: Tensor, kernel: Tensor, out: Tensor) -> None:
        out.copy_(from_images(F.conv2d(to_images(x), kernel, None, tuple(stride), 1), like=x))

    return _along_time(x, out, [partial(direct, kernel=kernel) for kernel in kernels], bias)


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
        with torch.autocast("cpu", enabled=False):
            if ctx.needs_input_grad[0]:
                grad_x = apply_filters(grad, transform_filters(weight.flip(2, 3, 4)).mT)
            if ctx.needs_input_grad[1]:
                grad_weight = _weight_gradient(x, grad, weight.shape[2:])
        return grad_x, grad_weight


def _weight_gradient(x: Tensor, grad: Tensor, kernel: Sequence[int]) -> Tensor:
    axes = _axes(kernel)
    total = x.new_zeros(POINTS ** len(axes), grad.shape[-1], x.shape[-1])
    for piece, before, target in _pieces(x, grad, axes, _working_set(total)):
        tiles, spread = _to_points(_INNER, piece, before, target, axes), target.contiguous()[None]
        for axis in reversed(axes):
            spread = _OUTER.transform(spread, axis, "gradient", target.shape[axis])
        total.baddbmm_(spread.flatten(1, -2).mT, tiles.flatten(1, -2))
    return (total.flatten(1).T @ filter_matrix(len(axes))).view(*total.shape[1:], *kernel)


def _along_time(
    x: Tensor, out: Tensor, spatial: Sequence[Callable[..., object]], bias: Tensor | None
) -> Tensor:
    for piece, before, target in _pieces(x, out, [1], _LARGEST_SET):
        tiles = _to_points(_OUTER, piece, before, target, [1])
        products = _OUTER.next([*tiles.shape[:3], *out.shape[2:]])
        for convolve, tile, result in zip(spatial, tiles, products, strict=True):
            convolve(tile, out=result)
        _from_points(_OUTER, products, target, [1], bias)
    return out


def _to_points(
    scratch: Scratch, piece: Tensor, before: int, target: Tensor, axes: list[int]
) -> Tensor:
    """``[B, T, H, W, C]`` -> ``[points, B, t, h, w, C]``, counting tiles along ``axes``."""
    tiles = piece.contiguous()[None]
    for axis in reversed(axes):
        tiles = scratch.transform(tiles, axis, "input", target.shape[axis], before * (axis == 1))
    return tiles


def _from_points(
    scratch: Scratch, products: Tensor, target: Tensor, axes: list[int], bias: Tensor | None
) -> None:
    for axis in axes:
        products = scratch.transform(products, axis, "output", target.shape[axis])
    torch.add(products[0], 0 if bias is None else bias, out=target)


def _axes(kernel: Sequence[int]) -> list[int]:
    """List the axes of ``[B, T, H, W, C]`` along which a kernel is longer than 1."""
    return [axis for axis, size in enumerate(kernel, start=1) if size > 1]


def _working_set(matrices: Tensor) -> int:
    return min(max(_ROWS * len(matrices) * max(matrices.shape[1:]), _SMALLEST_SET), _LARGEST_SET)


def _pieces(
    x: Tensor, out: Tensor, axes: list[int], values: int
) -> Iterator[tuple[Tensor, int, Tensor]]:
    """Cut ``x`` so that each piece has about so many values once it is transformed.

    Yields the piece, how many frames of context it starts with, and its part of ``out``.
    """
    if not (temporal := 1 in axes):
        x, out = x.flatten(0, 1)[None], out.flatten(0, 1)[None]
    (clips, frames), unit = out.shape[:2], TILE if temporal else 1
    fit = values // math.ceil(
        (POINTS / TILE) ** len(axes) * max(x[0, 0].numel(), out[0, 0].numel())
    )
    # Equal steps, since a short remainder would read all the filters for a few rows.
    steps = math.ceil(frames / (unit * max(fit // unit, 1)))
    step, together = unit * math.ceil(frames / steps / unit), max(fit // frames, 1)
    for clip, start in product(range(0, clips, together), range(0, frames, step)):
        some, first = slice(clip, clip + together), start + (x.shape[1] - frames) // 2
        before = min(first, temporal)
        yield (
            x[some, first - before : first + step + temporal],
            before,
            out[some, start : start + step],
        )
