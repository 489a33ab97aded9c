"""The transforms of Winograd's F(4, 3), as sparse matrices over a clip's pixels.

Inputs and filters are evaluated as polynomials at six points, multiplied there, and interpolated
back (Lavin and Gray, 2016). Tiling and zero padding are written into the matrices' indices, so a
transform is one weighted sum of pixels for each result, with nothing to gather first.
"""

import math
from functools import lru_cache, reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

TILE, POINTS = 4, 6


def _evaluation(coefficients: int) -> np.ndarray:
    # Points of balanced size keep the rounding error small. The last one is infinity.
    finite = np.vander([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2], coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


_FILTER, _OUTPUT = _evaluation(3), _evaluation(TILE)
_INPUT = np.linalg.inv(_evaluation(POINTS)).T.round(12)


def transform_filters(weight: Tensor, axes: int) -> Tensor:
    """``[..., 3 ** axes]`` taps -> ``[6 ** axes, ...]`` points."""
    matrix = torch.from_numpy(reduce(np.kron, [_FILTER] * axes)).to(weight)
    return (matrix @ weight.flatten(0, -2).T).view(-1, *weight.shape[:-1])


def to_points(x: Tensor, axes: tuple[int, ...], frames: int, context: int) -> Tensor:
    """``[T, H, W, C]`` -> ``[t, h, w, points, C]``, which counts tiles along ``axes``.

    ``frames`` is how many the result of the convolution has, and ``context`` is 1 if ``x`` starts
    with a frame that takes the place of zero padding.
    """
    size = (frames, *x.shape[1:3])
    tiles = [math.ceil(n / TILE) if axis in axes else n for axis, n in enumerate(size)]
    return _apply(_gathering(size, axes, len(x), context), x).view(*tiles, -1, x.shape[-1])


def from_points(products: Tensor, axes: tuple[int, ...], size: tuple[int, ...]) -> Tensor:
    """``[tiles, points, C]``, whichever of the two lies first in memory, -> ``[*size, C]``."""
    by_point = not products.is_contiguous()
    rows = products.transpose(0, 1) if by_point else products
    return _apply(_interpolation(size, axes, by_point), rows).view(*size, -1)


def _apply(matrix: tuple[Tensor, Tensor, Tensor], x: Tensor) -> Tensor:
    # An embedding bag is a sparse product, and its kernel is the fastest that torch has for one.
    columns, starts, values = matrix
    rows = x.reshape(-1, x.shape[-1])
    return F.embedding_bag(columns, rows, starts, mode="sum", per_sample_weights=values)


@lru_cache(maxsize=128)
def _gathering(
    size: tuple[int, ...], axes: tuple[int, ...], frames: int, context: int
) -> tuple[Tensor, Tensor, Tensor]:
    # The arrays broadcast over [tile, point, tap], each for time, rows and columns.
    sources, weights = np.zeros((), np.int32), np.ones((), np.float32)
    for axis, (outputs, inputs) in enumerate(zip(size, (frames, *size[1:]), strict=True)):
        position, share = np.arange(outputs)[:, None, None], np.ones((1, 1, 1))
        if axis in axes:
            position = position[::TILE] + np.arange(POINTS) - (1 if axis else 1 - context)
            share = _INPUT * ((position >= 0) & (position < inputs))
        sources, weights = (
            sources * inputs + _spread(position, axis),
            weights * _spread(share, axis),
        )
    return _sparse(sources, weights)


@lru_cache(maxsize=128)
def _interpolation(
    size: tuple[int, ...], axes: tuple[int, ...], by_point: bool
) -> tuple[Tensor, Tensor, Tensor]:
    # The arrays broadcast over [position, nothing, point], each for time, rows and columns.
    tiles, points, weights = np.zeros((), np.int32), np.zeros((), np.int32), np.ones((), np.float32)
    for axis, outputs in enumerate(size):
        position = np.arange(outputs)[:, None, None]
        if axis in axes:
            points = points * POINTS + _spread(np.arange(POINTS)[None, None], axis)
            weights = weights * _spread(_OUTPUT.T[position[..., 0] % TILE], axis)
            position, outputs = position // TILE, math.ceil(outputs / TILE)
        tiles = tiles * outputs + _spread(position, axis)
    rows = points * (tiles.max() + 1) + tiles if by_point else tiles * POINTS ** len(axes) + points
    return _sparse(rows, weights)


def _spread(values: np.ndarray, axis: int) -> np.ndarray:
    """Place a three-axis array at ``axis`` in each of three groups of three axes."""
    shape = np.ones((3, 3), int)
    shape[:, axis] = values.shape
    return values.reshape(*shape.flat).astype(np.float32 if values.dtype == float else np.int32)


def _sparse(sources: np.ndarray, weights: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """Drop the zeros of a matrix whose last three axes are summed."""
    sources, weights = np.broadcast_arrays(sources, weights)
    used = weights != 0
    counts = used.sum((-3, -2, -1), dtype=np.int32).ravel()
    starts = counts.cumsum(dtype=np.int32) - counts
    with torch.inference_mode(False):
        return tuple(map(torch.from_numpy, (sources[used], starts, weights[used])))  # type: ignore[return-value]
