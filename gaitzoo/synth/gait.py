"""A person's way of walking: captured strides, blended and given habits of their own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from gaitzoo.synth.skeleton import NAMES, TRUNK, indices, mirrored
from gaitzoo.synth.strides import HARMONICS, Stride

_ARMS, _LEGS = indices("arm", "forearm"), indices("thigh", "shin", "foot")
_PITCH, _YAW, _ROLL = range(3)
#: Habits of posture: the segments, the axis, and a mean and spread in degrees. Limbs mirror.
_POSTURE = [
    (("pelvis",), _PITCH, 0, 3),
    (("belly", "chest", "neck"), _PITCH, -0.8, 2),
    (("chest", "neck"), _PITCH, 1, 3),
    (("neck", "head"), _PITCH, 1, 5),
    (("head",), _PITCH, -4, 5),
    (("belly", "chest"), _ROLL, 0, 1),
    (("neck", "head"), _ROLL, 0, 2),
    (("arm", "forearm"), _PITCH, 2.3, 3.5),
    (("forearm",), _PITCH, 1, 5),
    (("arm", "forearm"), _ROLL, 4, 2.2),
    (("forearm",), _ROLL, -1.5, 3.5),
    (("thigh", "shin"), _ROLL, -1.3, 0.8),
    (("thigh",), _PITCH, 2.1, 1.7),  # The captured knees are bent more than real ones.
    (("shin",), _PITCH, -3.3, 1.7),
    (("foot",), _YAW, 2, 5),
]
#: Habits of swing: the segments, and the mean and spread of the logarithm of a factor.
_SWING = [
    (("arm", "forearm"), 0.17, 0.25),
    (("forearm",), 0.09, 0.15),
    (("thigh", "shin", "foot"), 0.02, 0.04),
    (("thigh",), -0.065, 0.03),
    (("shin",), 0.035, 0.03),
    (("foot",), 0, 0.08),
]


@dataclass(frozen=True)
class Gait:
    """A person's usual stride, and the captured ``departures`` from it that a walk may show."""

    usual: Stride
    departures: list[np.ndarray]

    @classmethod
    def draw(cls, random: Generator, subjects: Sequence[Sequence[Stride]]) -> Self:
        """Mix all subjects and their mirror images, and vary the swing and the posture."""
        typical = [np.mean([stride.series for stride in own], 0) for own in subjects]
        gaits = np.array(typical + [_mirrored(series) for series in typical])
        shares = random.normal(0, 0.8 / len(gaits) ** 0.5, len(gaits))
        series = gaits.mean(0) + np.tensordot(shares, gaits - gaits.mean(0), 1)
        series[1:, TRUNK] *= random.lognormal(0, 0.2, (len(TRUNK), 3))
        series[1:, _ARMS] *= np.repeat(random.lognormal(0, 0.2, 2), 2)[:, None]
        for kinds, mean, spread in _SWING:
            series[1:, indices(*kinds)] *= random.lognormal(mean, spread)
        series[0] += _posture(random)
        lender = int(random.integers(len(subjects)))
        departures = [stride.series - typical[lender] for stride in subjects[lender]]
        return cls(Stride(series, 1.06 * random.lognormal(0, 0.07)), departures)

    def stride(self, random: Generator) -> Stride:
        """Return the stride of one walk. A faster one is both quicker and longer."""
        haste = random.normal(0, 0.025)
        series = self.usual.series + 0.3 * self.departures[random.integers(len(self.departures))]
        series[1:, _LEGS] *= np.exp(0.7 * haste)
        series[1:, _ARMS] *= random.lognormal(2 * haste, 0.1)
        series[0] += 0.18 * (_posture(random) - _posture(random))
        series[0, indices("head"), :2] += np.radians(random.normal(0, [3, 6]))  # Looking about.
        return Stride(series, self.usual.seconds * np.exp(-haste))


def with_busy_arms(stride: Stride, random: Generator) -> Stride:
    """Hold one arm or both nearly still, as with a pocket or a telephone."""
    series = stride.series.copy()
    for side in [["left"], ["right"], ["left", "right"]][random.integers(3)]:
        arm, forearm = NAMES.index(f"{side} arm"), NAMES.index(f"{side} forearm")
        series[1:, [arm, forearm]] *= 0.15
        series[0, forearm, _PITCH] = -np.radians(random.uniform(15, 90))
    return Stride(series, stride.seconds)


def with_hand_on_bag(stride: Stride, side: str, random: Generator) -> Stride:
    """Steady a shoulder bag with the arm on its side."""
    series = stride.series.copy()
    arm, forearm = NAMES.index(f"{side} arm"), NAMES.index(f"{side} forearm")
    series[1:, [arm, forearm]] *= random.uniform(0.1, 0.5)
    series[0, forearm, _PITCH] -= np.radians(random.uniform(0, 60))
    return Stride(series, stride.seconds)


def _mirrored(series: np.ndarray) -> np.ndarray:
    """Swap sides, and start half a stride later so that the left foot still leads."""
    return mirrored(series) * (-1) ** np.arange(HARMONICS)[:, None, None]


def _posture(random: Generator) -> np.ndarray:
    """``[segments, 3]`` in radians."""
    posture = np.zeros((len(NAMES), 3))
    for kinds, axis, mean, spread in _POSTURE:
        angle = np.radians(random.normal(mean, spread))
        for index in indices(*kinds):
            posture[index, axis] += -angle if axis != _PITCH and "right" in NAMES[index] else angle
    return posture
