"""Dressing a body as a figure: a set of convex pieces, as cloth hangs straight across hollows."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from gaitzoo.synth.body import Body, rig, share, skin_weights
from gaitzoo.synth.outfit import Bag, Outfit
from gaitzoo.synth.skeleton import NAMES

_ROUNDED_BOX = np.array(
    [point for point in product([-1, -0.6, 0.6, 1], repeat=3) if np.isin(point, [-1, 1]).sum() == 1]
)


class Material(IntEnum):
    """What a piece is made of, in drawing order. A segmenter loses each material as a whole."""

    SHADOW = 1
    TROUSERS = 2
    SHOES = 3
    SKIN = 4
    TOP = 5
    HAIR = 6
    BAG = 7


@dataclass(frozen=True)
class Figure:
    """``points`` ``[N, 3]``, their skin ``weights`` ``[N, segments]``, and each piece's points.

    The first points are the body's vertices, moved out to the surface of the clothes.
    """

    points: np.ndarray
    weights: np.ndarray
    pieces: list[tuple[Material, np.ndarray]]

    def with_box(
        self, material: Material, segment: str, centre: ArrayLike, half_size: ArrayLike
    ) -> "Figure":
        """Add a rounded box that moves with a segment."""
        points = np.asarray(centre) + _ROUNDED_BOX * half_size
        weights = np.tile(np.array(NAMES) == segment, (len(points), 1))
        return Figure(
            np.concatenate([self.points, points]),
            np.concatenate([self.weights, weights]),
            [*self.pieces, (material, len(self.points) + np.arange(len(points)))],
        )

    def with_bag(self, bag: Bag) -> "Figure":
        return self.with_box(Material.BAG, bag.segment, bag.centre, bag.half_size)


def dress(body: Body, outfit: Outfit) -> Figure:
    """Thicken the body by its clothes, and cut it into convex pieces."""
    points = body.vertices + _thickness(body, outfit)[:, None] * body.normals
    pieces = [(material, np.flatnonzero(inside)) for material, inside in _pieces(body, outfit)]
    figure = Figure(points, skin_weights(), pieces)
    if outfit.hood:
        nape = body.joints[NAMES.index("neck")] - [0, 0, 0.045]
        size = outfit.hood * np.array([0.05, 0.035, 0.035])
        figure = figure.with_box(Material.TOP, "chest", nape, size)
    if outfit.hair.ponytail:
        height, half_length = outfit.hair.ponytail
        behind = [0, height, points[_scalp(body), 2].min() - 0.003]
        figure = figure.with_box(Material.HAIR, "head", behind, [0.016, half_length, 0.018])
    return figure


def _thickness(body: Body, outfit: Outfit) -> np.ndarray:
    """``[vertices]``: how far the clothes stand off the skin."""
    height, upwards = body.vertices[:, 1], body.normals[:, 1]
    hanging = 1 - 0.6 * upwards.clip(0)  # Cloth lies close on the shoulders.
    in_top = height > outfit.top_hem
    towards_hem = np.interp(height, [0.5, 0.75], [1, 0]) * in_top
    return (
        outfit.top * share("belly", "chest") * hanging
        + outfit.top * outfit.taper * share("pelvis", "belly", "chest", "thigh") * towards_hem
        + outfit.sleeves * share("arm", "forearm") * hanging * ~_hands(body)
        + outfit.collar * share("neck")
        + outfit.flare * share("thigh", "shin") * np.interp(height, [0.05, 0.45], [1, 0])
        + np.where(in_top, outfit.top, outfit.trousers) * share("pelvis", "thigh", "shin")
        + outfit.folds * (1 - share("head", "neck", "foot"))
        + outfit.shoes * share("foot")
        + (outfit.hair.thickness + outfit.hair.crown * (2 * upwards - 1)) * _scalp(body)
    )


def _pieces(body: Body, outfit: Outfit) -> Iterator[tuple[Material, np.ndarray]]:
    """Yield each piece's material, and mark its vertices."""
    across, height, _ = body.vertices.T
    trunk = share("pelvis", "belly", "chest") > 0.5
    below_arms = share("pelvis", "belly", "thigh", "shin") > 0.5
    yield Material.TOP, (trunk | below_arms) & (height > outfit.top_hem) & (height < 0.7)
    yield Material.TOP, trunk & (height > 0.6)
    yield Material.TROUSERS, _around("pelvis") | trunk & (height < 0.63)
    yield Material.SKIN, _around("neck") & (share("head") < 0.7)
    yield Material.SKIN, share("head") > 0.5
    yield Material.HAIR, _scalp(body)
    for side in ("left", "right"):
        forearm, wrist = _around(f"{side} forearm"), _wrist_height(body)
        yield Material.TOP, _around(f"{side} arm")
        yield Material.TOP, forearm & ~_hands(body)
        yield Material.SKIN, forearm & (height < wrist + 0.015) & (height > wrist - 0.06)
        yield Material.TROUSERS, _around(f"{side} thigh")
        yield Material.TROUSERS, _around(f"{side} shin")
        yield Material.SHOES, _around(f"{side} foot")
    if outfit.skirt_hem:
        yield Material.TROUSERS, below_arms & (height > outfit.skirt_hem) & (height < 0.6)
    if outfit.hair.end:
        nape = (share("neck", "chest") > 0.5) & (body.normals[:, 2] < 0.2) & (abs(across) < 0.05)
        yield Material.HAIR, _scalp(body) | nape & (height > outfit.hair.end)


def _wrist_height(body: Body) -> float:
    return body.joints[NAMES.index("left forearm"), 1] - 0.14


def _hands(body: Body) -> np.ndarray:
    return (share("forearm") > 0.5) & (body.vertices[:, 1] < _wrist_height(body))


def _scalp(body: Body) -> np.ndarray:
    _, height, depth = body.vertices.T
    hairline = 0.91 + 0.7 * (depth - body.joints[NAMES.index("head"), 2])
    return (share("head") > 0.5) & (height > hairline)


@cache
def _around(segment: str) -> np.ndarray:
    """Mark a segment's vertices and their neighbours, so that the pieces at a joint overlap."""
    faces, owners = rig().faces.numpy(), skin_weights().argmax(1)
    touching = faces[(owners[faces] == NAMES.index(segment)).any(1)]
    return np.isin(np.arange(len(owners)), touching)
