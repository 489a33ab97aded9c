"""The published silhouette augmentations, applied to whole batches on their own device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Random = np.random.Generator


@dataclass(frozen=True)
class Augment:
    """Perspective, a cut to ``width``, flip, rotation and erasing, in that order.

    Each number is a probability. A clip has one draw for all its frames.

    Attributes:
        width: the model's input width; None leaves the frames uncut.
        swapped_pivot: rotate about (x, y) = (H / 2, W / 2), as the published recipes did.
    """

    perspective: float = 0.2
    flip: float = 0.2
    rotate: float = 0.2
    erase: float = 0.0
    width: int | None = None
    swapped_pivot: bool = False

    def __call__(self, clips: Tensor, seeds: Sequence[int] | None = None) -> Tensor:
        """uint8 or float ``[B, T, H, W]`` -> floats in 0..1, ``[B, T, H, width]``.

        Maps may have a last axis of channels. ``seeds`` has one for each clip; the default
        draws them from torch's generator.
        """
        if clips.ndim == 5:  # Channels move as frames do.
            frames = self(clips.movedim(4, 2).flatten(1, 2), seeds)
            return frames.unflatten(1, (clips.shape[1], -1)).movedim(2, 4)
        if seeds is None:
            seeds = torch.randint(2**62, clips.shape[:1]).tolist()
        randoms = [np.random.default_rng([seed, 1]) for seed in seeds]

        def chosen(probability: float) -> list[int]:
            return [index for index, random in enumerate(randoms) if random.random() < probability]

        x = clips / 255 if clips.dtype == torch.uint8 else clips.float().clone()
        height, width = x.shape[2:]
        if some := chosen(self.perspective):
            x[some] = warp(x[some], [_perspective(randoms[i], height, width) for i in some])
        if self.width is not None and self.width < width:
            x, width = x.narrow(3, (width - self.width) // 2, self.width), self.width
        if some := chosen(self.flip):
            x[some] = x[some].flip(3)
        if some := chosen(self.rotate):
            pivot = (height // 2, width // 2) if self.swapped_pivot else (width // 2, height // 2)
            x[some] = warp(x[some], [_rotation(randoms[i], pivot) for i in some])
        for index in chosen(self.erase):
            rows, columns = _rectangle(randoms[index], height, width)
            x[index, :, rows, columns] = 0
        return x


def warp(clips: Tensor, sources: Sequence[np.ndarray]) -> Tensor:
    """Resample ``[B, T, H, W]`` bilinearly; a 3x3 matrix maps each (x, y, 1) to its source."""
    height, width = clips.shape[2:]
    rows, columns = np.mgrid[:height, :width]
    pixels = torch.from_numpy(np.stack([columns, rows, np.ones_like(rows)], -1)).to(clips)
    matrices = torch.from_numpy(np.stack(sources)).to(clips)
    points = (matrices[:, None, None] * pixels[..., None, :]).sum(-1)
    grid = 2 * points[..., :2] / points[..., 2:] / clips.new_tensor([width - 1, height - 1]) - 1
    return F.grid_sample(clips, grid, align_corners=True)


def _perspective(random: Random, height: int, width: int) -> np.ndarray:
    margin = 10 * max(width // 44, 1)
    frame = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    corners = frame.copy()
    corners[:, 0] += random.integers(margin, size=4) - np.array([0, margin, margin, 0])
    return cv2.getPerspectiveTransform(frame, corners)


def _rotation(random: Random, pivot: tuple[int, int]) -> np.ndarray:
    return np.vstack([cv2.getRotationMatrix2D(pivot, random.uniform(-10, 10), 1), [0, 0, 1]])


def _rectangle(random: Random, height: int, width: int) -> tuple[slice, slice]:
    for _ in range(100):
        area, ratio = random.uniform(0.05, 0.2) * height * width, random.uniform(0.3, 1 / 0.3)
        tall, wide = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if tall < height and wide < width:
            top, left = random.integers(height - tall + 1), random.integers(width - wide + 1)
            return slice(top, top + tall), slice(left, left + wide)
    return slice(0), slice(0)
