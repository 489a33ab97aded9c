"""Filming a moving figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from gaitzoo.synth.figure import Material

_SUBPIXEL_BITS, _MARGIN = 4, 5


@dataclass(frozen=True)
class Camera:
    """A fixed pinhole camera. Angles are in radians, and lengths in the walker's heights.

    Attributes:
        azimuth: 0 sees the walker's face.
        elevation: how far it looks down.
        pixels: the walker's height in the picture, halfway through the walk.
        aspect: a pixel's height over its width.
    """

    azimuth: float
    elevation: float
    roll: float
    distance: float
    pixels: float
    aspect: float

    @classmethod
    def draw(cls, random: Generator) -> Self:
        high = random.random() < 0.18  # On a wall or a pole, and not on a tripod.
        return cls(
            azimuth=random.uniform(-np.pi, np.pi),
            elevation=np.radians(random.uniform(14, 32) if high else random.uniform(-1, 15)),
            roll=np.radians(random.normal(0, 1.2)),
            distance=np.exp(random.uniform(np.log(2.2), np.log(8))),
            pixels=random.uniform(56, 140),
            aspect=random.lognormal(0, 0.015),
        )

    @property
    def turn(self) -> np.ndarray:
        """The 3x3 matrix from the walker's axes to the camera's."""
        return Rotation.from_euler("yxz", [self.azimuth, self.elevation, self.roll]).as_matrix()

    def project(self, points: np.ndarray) -> np.ndarray:
        """``[T, N, 3]`` -> pixels ``[T, 2, N]``, right and down from the walker's mid-height."""
        seen = (self.turn @ points.mT - 0.5 * self.turn[:, 1:2]).astype(np.float32)
        zoom = self.pixels * self.distance / (self.distance - seen[:, 2:])
        return seen[:, :2] * zoom * np.array([[self.aspect], [-1]], np.float32)


def paint(pixels: np.ndarray, pieces: Sequence[tuple[Material, np.ndarray]]) -> np.ndarray:
    """``[T, 2, N]`` -> uint8 ``[T, H, W]``: each piece's hull in its material's number.

    The picture follows the walker by whole pixels, so it is no larger than the figure needs.
    """
    pixels = pixels - np.floor(pixels.min(2, keepdims=True)) + _MARGIN
    width, height = np.ceil(pixels.max(2).max(0)).astype(int) + _MARGIN
    frames = np.zeros((len(pixels), height, width), np.uint8)
    fixed_point = np.rint(pixels * 2**_SUBPIXEL_BITS).astype(np.int32).mT.copy()
    for material, members in sorted(pieces, key=lambda piece: piece[0]):
        for frame, points in zip(frames, fixed_point.take(members, 1), strict=True):
            cv2.fillConvexPoly(frame, cv2.convexHull(points), int(material), shift=_SUBPIXEL_BITS)
    return frames
