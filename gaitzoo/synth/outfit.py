"""Dressing a body as a figure: a set of convex pieces, as cloth hangs straight across hollows."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import product
from typing import Self

import numpy as np
from numpy.random import Generator

from gaitzoo.synth.body import Body, rig, skin_weights
from gaitzoo.synth.skeleton import NAMES, indices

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
class Outfit:
    """Clothes and hair. Lengths are in body heights, and hems are heights above the ground."""

    top: float
    sleeves: float
    top_hem: float
    collar: float
    trousers: float
    flare: float
    skirt_hem: float | None
    shoes: float
    hair: float
    hair_end: float | None

    @classmethod
    def draw(cls, random: Generator, body: Body) -> Self:
        top = random.uniform(0.002, 0.009) if random.random() < 0.4 else random.uniform(0.008, 0.03)
        coat = top > 0.008 and random.random() < 0.2
        skirt, long_hair = random.random(2) < np.array([0.25, 0.6]) * body.femininity
        return cls(
            top=top,
            sleeves=top * random.uniform(0.6, 1.1),
            top_hem=random.uniform(0.27, 0.46) if coat else random.uniform(0.46, 0.6 - 3 * top),
            collar=top * random.uniform(0, 1.5),
            trousers=random.uniform(0.001, 0.012),
            flare=random.uniform(0, 0.014),
            skirt_hem=random.uniform(0.12, 0.4) if skirt else None,
            shoes=random.uniform(0, 0.006),
            hair=random.uniform(0.003, 0.017),
            hair_end=random.uniform(0.76, 0.89) if long_hair else None,
        )


@dataclass(frozen=True)
class Figure:
    """``points`` ``[N, 3]``, their skin ``weights`` ``[N, segments]``, and each piece's points.

    The first points are the body's vertices, moved out to the surface of the clothes.
    """

    points: np.ndarray
    weights: np.ndarray
    pieces: list[tuple[Material, np.ndarray]]


def dress(body: Body, outfit: Outfit) -> Figure:
    """Thicken the body by its clothes, and cut it into convex pieces."""
    points = body.vertices + _thickness(body, outfit)[:, None] * body.normals
    pieces = [(material, np.flatnonzero(inside)) for material, inside in _pieces(body, outfit)]
    return Figure(points, skin_weights(), pieces)


def with_bag(figure: Figure, body: Body, random: Generator) -> Figure:
    """Add a rucksack, a bag at the hip, or one in the hand."""
    side = random.choice(["left", "right"])
    shoulder = body.joints[NAMES.index(f"{side} arm")]
    segment, centre, half_size = [
        ("chest", [0, random.uniform(0.64, 0.72), -0.09], [0.08, 0.11, 0.05]),
        ("pelvis", [1.15 * shoulder[0], random.uniform(0.48, 0.62), -0.02], [0.03, 0.07, 0.09]),
        (f"{side} forearm", [1.1 * shoulder[0], 0.34, shoulder[2]], [0.03, 0.08, 0.09]),
    ][random.integers(3)]
    points = centre + _ROUNDED_BOX * half_size * random.uniform(0.7, 1.25, 3)
    weights = np.tile(np.array(NAMES) == segment, (len(points), 1))
    return Figure(
        np.concatenate([figure.points, points]),
        np.concatenate([figure.weights, weights]),
        [*figure.pieces, (Material.BAG, len(figure.points) + np.arange(len(points)))],
    )


def _thickness(body: Body, outfit: Outfit) -> np.ndarray:
    """``[vertices]``: how far the clothes stand off the skin."""
    height = body.vertices[:, 1]
    hanging = 1 - 0.6 * body.normals[:, 1].clip(0)  # Cloth lies close on the shoulders.
    on_legs = np.where(height > outfit.top_hem, outfit.top, outfit.trousers)
    return (
        outfit.top * _share("belly", "chest") * hanging
        + outfit.sleeves * _share("arm", "forearm") * hanging * ~_hands(body)
        + outfit.collar * _share("neck")
        + outfit.flare * _share("thigh", "shin") * np.interp(height, [0.05, 0.45], [1, 0])
        + on_legs * _share("pelvis", "thigh", "shin")
        + outfit.shoes * _share("foot")
        + outfit.hair * _scalp(body)
    )


def _pieces(body: Body, outfit: Outfit) -> Iterator[tuple[Material, np.ndarray]]:
    """Yield each piece's material, and mark its vertices."""
    across, height, _ = body.vertices.T
    trunk = _share("pelvis", "belly", "chest") > 0.5
    below_arms = _share("pelvis", "belly", "thigh", "shin") > 0.5
    yield Material.TOP, (trunk | below_arms) & (height > outfit.top_hem) & (height < 0.7)
    yield Material.TOP, trunk & (height > 0.6)
    yield Material.TROUSERS, _around("pelvis") | trunk & (height < 0.63)
    yield Material.SKIN, _around("neck") & (_share("head") < 0.7)
    yield Material.SKIN, _share("head") > 0.5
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
    if outfit.hair_end:
        nape = (_share("neck", "chest") > 0.5) & (body.normals[:, 2] < 0.2) & (abs(across) < 0.05)
        yield Material.HAIR, _scalp(body) | nape & (height > outfit.hair_end)


def _wrist_height(body: Body) -> float:
    return body.joints[NAMES.index("left forearm"), 1] - 0.14


def _hands(body: Body) -> np.ndarray:
    return (_share("forearm") > 0.5) & (body.vertices[:, 1] < _wrist_height(body))


def _scalp(body: Body) -> np.ndarray:
    _, height, depth = body.vertices.T
    hairline = 0.91 + 0.7 * (depth - body.joints[NAMES.index("head"), 2])
    return (_share("head") > 0.5) & (height > hairline)


@cache
def _share(*kinds: str) -> np.ndarray:
    """``[vertices]``: how far each follows the segments of these kinds."""
    return skin_weights()[:, indices(*kinds)].sum(1)


@cache
def _around(segment: str) -> np.ndarray:
    """Mark a segment's vertices and their neighbours, so that the pieces at a joint overlap."""
    faces, owners = rig().faces.numpy(), skin_weights().argmax(1)
    touching = faces[(owners[faces] == NAMES.index(segment)).any(1)]
    return np.isin(np.arange(len(owners)), touching)
