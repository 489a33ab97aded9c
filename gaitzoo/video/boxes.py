"""Boxes as left, top, right and bottom, and masks cut to their boxes."""

from typing import NamedTuple, Self

import cv2
import numpy as np


class Cutout(NamedTuple):
    """A boolean mask's bounding box, and its ``pixels`` within that."""

    left: int
    top: int
    pixels: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray, left: int = 0, top: int = 0) -> Self:
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        return cls(left + x, top + y, mask[y : y + height, x : x + width].copy())

    @property
    def box(self) -> np.ndarray:
        height, width = self.pixels.shape
        return np.array([self.left, self.top, self.left + width, self.top + height], float)

    @property
    def window(self) -> tuple[slice, slice]:
        height, width = self.pixels.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def shared(self, other: "Cutout", margin: int = 0) -> int:
        """Count the pixels of this mask that lie within ``margin`` of the other."""
        if not shared_areas(
            self.box[None], other.box[None] + np.repeat([-margin, margin], 2)
        ).any():
            return 0
        shift = np.array([[1.0, 0, other.left - self.left], [0, 1, other.top - self.top]])
        shift[:, 2] += margin
        size = np.add(self.pixels.shape[::-1], 2 * margin).tolist()
        theirs = cv2.warpAffine(other.pixels.view(np.uint8), shift, size, flags=cv2.INTER_NEAREST)
        theirs = cv2.dilate(theirs, np.ones((2 * margin + 1,) * 2, np.uint8))
        return int(np.count_nonzero(theirs & np.pad(self.pixels, margin)))

    def whole(self, size: tuple[int, ...]) -> np.ndarray:
        """Return the mask in a picture of this height and width."""
        mask = np.zeros(size[:2], bool)
        mask[self.window] = self.pixels
        return mask


def areas(boxes: np.ndarray) -> np.ndarray:
    """``[..., 4]`` -> ``[...]``."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(-1)


def shared_areas(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """``[N, 4]``, ``[M, 4]`` -> ``[N, M]``."""
    starts = np.maximum(these[:, None, :2], those[:, :2])
    return areas(np.concatenate([starts, np.minimum(these[:, None, 2:], those[:, 2:])], -1))


def overlaps(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """``[N, 4]``, ``[M, 4]`` -> their intersections over unions, ``[N, M]``."""
    shared = shared_areas(these, those)
    return shared / (areas(these)[:, None] + areas(those) - shared).clip(min=1e-9)


def match(costs: np.ndarray, limit: float) -> list[tuple[int, int]]:
    """Pair rows with columns at the least total cost, each pair for less than ``limit``."""
    from scipy.optimize import linear_sum_assignment

    pairs = zip(*linear_sum_assignment(costs.clip(max=limit)), strict=True)
    return [(int(row), int(column)) for row, column in pairs if costs[row, column] < limit]
