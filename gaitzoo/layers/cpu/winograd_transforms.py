"""The transforms of Winograd's F(4, 3), as sparse matrices over a clip's pixels.

Inputs and filters are evaluated as polynomials at six points, multiplied there, and interpolated
back (Lavin and Gray, 2016). Tiling and zero padding are written into the matrices' indices, so a
transform along one axis is a single sparse product, with nothing to gather first.
"""

import math
import threading
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

TILE, POINTS = 4, 6
Step = Literal["input", "gradient", "output"]


def _evaluation(coefficients: int) -> np.ndarray:
    # Points of balanced size keep the rounding error small. The last one is infinity.
    finite = np.vander([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2], coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


_FILTER, _OUTPUT = _evaluation(3), _evaluation(TILE)
_INPUT = np.linalg.inv(_evaluation(POINTS)).T.round(12)


def filter_matrix(axes: int) -> Tensor:
    """Return the map from a filter's ``3 ** axes`` taps to its ``6 ** axes`` points."""
    matrix = np.ones((1, 1))
    for _ in range(axes):
        matrix = np.kron(matrix, _FILTER)
    return torch.from_numpy(matrix).float()


class Scratch(threading.local):
    """Two buffers that a chain of steps writes to in turn, and that stay warm in the cache."""

    def __init__(self) -> None:
        self.buffers = [torch.empty(0, device="cpu")] * 2

    def next(self, shape: Sequence[int]) -> Tensor:
        """Return an uninitialised tensor, valid until the second call after this one."""
        self.buffers.reverse()
        if len(self.buffers[0]) < (size := math.prod(shape)):
            with torch.inference_mode(False):
                self.buffers[0] = torch.empty(size, dtype=torch.float32, device="cpu")
        return self.buffers[0][:size].view(*shape)

    def transform(self, x: Tensor, axis: int, step: Step, outputs: int, before: int = 0) -> Tensor:
        """Move one axis of ``[points, B, T, H, W, C]`` to or from the six points.

        ``outputs`` is the length of that axis in the convolution's result, and ``before`` is 1 if
        the input starts with context in place of zero padding.
        """
        points, *shape = x.shape
        length, outer = shape[axis], points * math.prod(shape[:axis])
        rows = x.view(outer * length, -1)
        if step == "output":
            points, outer, shape[axis] = points // POINTS, outer // POINTS, outputs
        else:
            points, shape[axis] = points * POINTS, math.ceil(outputs / TILE)
        out = self.next([points, *shape])
        out.view(-1, rows.shape[1]).addmm_(
            _matrix(step, outer, length, outputs, before), rows, beta=0
        )
        return out


@lru_cache(maxsize=256)
def _matrix(step: Step, outer: int, length: int, outputs: int, before: int) -> Tensor:
    """Build a transform for ``outer`` lines of pixels. The last axis below is the one summed."""
    if step == "output":
        line, position, point = np.ogrid[:outer, :outputs, :POINTS]
        sources = (point * outer + line) * length + position // TILE
        weights, inputs = _OUTPUT[point, position % TILE], POINTS * outer * length
    else:
        matrix, first = (_INPUT, before - 1) if step == "input" else (_OUTPUT, 0)
        point, line, tile, tap = np.ogrid[
            :POINTS, :outer, : math.ceil(outputs / TILE), : matrix.shape[1]
        ]
        position = first + TILE * tile + tap
        sources, inputs = line * length + position, outer * length
        weights = matrix[point, tap] * ((position >= 0) & (position < length))
    sources, weights = np.broadcast_arrays(sources.astype(np.int32), weights.astype(np.float32))
    used = weights != 0
    offsets = np.cumulative_sum(used.sum(-1).ravel(), dtype=np.int32, include_initial=True)
    starts, columns, values = map(torch.from_numpy, (offsets, sources[used], weights[used]))
    shape = (len(starts) - 1, inputs)
    with warnings.catch_warnings(action="ignore"):  # torch calls sparse rows a beta feature.
        return torch.sparse_csr_tensor(
            starts, columns, values, shape, device="cpu", check_invariants=False
        )
