"""What people wear and carry. Lengths are in body heights, and hems lie above the ground."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from gaitzoo.synth.body import Body, lumps
from gaitzoo.synth.skeleton import NAMES


@dataclass(frozen=True)
class Hair:
    """A haircut.

    Attributes:
        crown: how much thicker it is on top than at the sides.
        end: where it ends, if it is long and loose.
        ponytail: its middle's height and half its length, if there is one.
    """

    thickness: float
    crown: float
    end: float | None
    ponytail: tuple[float, float] | None

    @classmethod
    def draw(cls, random: Generator, body: Body) -> Self:
        long, loose = random.random() < 0.4 * body.femininity, random.random() < 0.65
        ponytail = random.uniform(0.86, 0.95), random.uniform(0.012, 0.045)
        return cls(
            thickness=random.uniform(0.003, 0.0145),
            crown=random.normal(0, 0.003),
            end=random.uniform(0.76, 0.9) if long and loose else None,
            ponytail=ponytail if long and not loose else None,
        )


@dataclass(frozen=True)
class Outfit:
    """Clothes and hair.

    Attributes:
        taper: how much wider the top grows towards its hem, as a share of its thickness.
        hood: its size, where 1 is usual and 0 is none.
        folds: ``[vertices]``, added to the clothes' thickness.
    """

    top: float
    sleeves: float
    top_hem: float
    collar: float
    taper: float
    hood: float
    folds: np.ndarray
    trousers: float
    flare: float
    skirt_hem: float | None
    shoes: float
    hair: Hair

    @classmethod
    def draw(cls, random: Generator, body: Body) -> Self:
        return cls(
            **_top(random, body, coat=False),
            **_legwear(random, body),
            shoes=random.uniform(0, 0.007),
            hair=Hair.draw(random, body),
        )

    def changed(self, random: Generator, body: Body) -> Self:
        """Put on a coat or another top, and sometimes other trousers. Hair and shoes stay."""
        legwear = _legwear(random, body) if random.random() < 0.3 else {}
        return replace(self, **_top(random, body, coat=random.random() < 0.65), **legwear)


@dataclass(frozen=True)
class Bag:
    """A box that moves with ``segment``, on the walker's ``side``."""

    side: str
    segment: str
    centre: list[float]
    half_size: np.ndarray

    @classmethod
    def draw(cls, random: Generator, body: Body) -> Self:
        """A rucksack, a bag at the hip, or one in the hand."""
        side = str(random.choice(["left", "right"]))
        out, _, forward = body.joints[NAMES.index(f"{side} arm")]
        hip = random.uniform([0.8, 0.46, -0.08], [1.2, 0.64, 0.05]) * [out, 1, 1]
        hand = [1.05 * out, random.uniform(0.33, 0.42), forward]
        segment, centre, half_size = [
            ("chest", [0, random.uniform(0.62, 0.72), -0.085], [0.08, 0.11, 0.05]),
            ("pelvis", list(hip), [0.035, 0.07, 0.085]),
            (f"{side} forearm", hand, [0.03, 0.08, 0.08]),
        ][random.choice(3, p=[0.25, 0.55, 0.2])]
        return cls(side, segment, centre, half_size * random.uniform(0.65, 1.2, 3))


def _top(random: Generator, body: Body, coat: bool) -> dict[str, Any]:
    top = random.uniform(0.01, 0.03) if coat else 0.0021 * 10 ** random.random()
    hem = random.uniform(0.36, 0.52) if coat else random.uniform(0.45, 0.575)
    long, hooded = random.random(2) < ([0.2, 0.35] if coat else [0.06, 0.08])
    return {
        "top": top,
        "sleeves": top * random.uniform(0.6, 1.1),
        "top_hem": random.uniform(0.27, 0.46) if long else hem,
        "collar": top * random.uniform(0, 1.1),
        "taper": random.uniform(-0.6, 0.8),
        "hood": hooded * random.uniform(0.6, 1.2),
        "folds": lumps(random, body.vertices, 0.001 + 0.1 * top),
    }


def _legwear(random: Generator, body: Body) -> dict[str, Any]:
    skirt = random.random() < 0.12 * body.femininity
    return {
        "trousers": random.uniform(0.0007, 0.0072),
        "flare": random.uniform(0, 0.015),
        "skirt_hem": random.uniform(0.12, 0.4) if skirt else None,
    }
