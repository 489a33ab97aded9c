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
    (("belly", "chest", "neck"), _PITCH, 2, 2.5),
    (("chest", "neck"), _PITCH, 1, 3),
    (("neck", "head"), _PITCH, 5, 6),
    (("head",), _PITCH, -2, 5),
    (("belly", "chest"), _ROLL, 0, 1),
    (("neck", "head"), _ROLL, 0, 2),
    (("arm", "forearm"), _PITCH, 1, 3.5),
    (("forearm",), _PITCH, 4, 6),
    (("arm", "forearm"), _ROLL, 3.5, 2.7),
    (("forearm",), _ROLL, -2, 3.5),
    (("thigh", "shin"), _ROLL, 0.1, 0.9),
    (("thigh",), _PITCH, 3, 1.7),  # The captured knees are bent more than real ones.
    (("shin",), _PITCH, -3, 1.7),
    (("foot",), _YAW, 0, 5),
]


@dataclass(frozen=True)
class Gait:
    """A person's usual stride, and the captured ``departures`` from it that a walk may show."""

    usual: Stride
    departures: list[np.ndarray]

    @classmethod
    def draw(cls, random: Generator, subjects: Sequence[Sequence[Stride]]) -> Self:
        """Blend two subjects, each perhaps mirrored, and vary the swing and the posture."""
        pair = [subjects[int(index)] for index in random.integers(len(subjects), size=2)]
        first, second = (strides[int(random.integers(len(strides)))] for strides in pair)
        one, other = (
            _mirrored(s.series) if random.random() < 0.5 else s.series for s in (first, second)
        )
        share = random.uniform(-0.15, 0.5)
        series = one + share * (other - one)
        series[1:, TRUNK] *= random.lognormal(0, 0.25, (len(TRUNK), 3))
        both_arms, each_arm = random.lognormal(-0.15, 0.3), random.lognormal(0, 0.2, 2)
        series[1:, _ARMS] *= both_arms * np.repeat(each_arm, 2)[:, None]
        series[1:, _LEGS] *= random.lognormal(-0.03, 0.07)
        series[0] += _posture(random)
        seconds = first.seconds + share * (second.seconds - first.seconds)
        typical = np.mean([stride.series for stride in pair[0]], 0)
        departures = [stride.series - typical for stride in pair[0]]
        return cls(Stride(series, seconds * random.lognormal(-0.03, 0.05)), departures)

    def stride(self, random: Generator) -> Stride:
        """Return the stride of one walk. A faster one is both quicker and longer."""
        haste = random.normal(0, 0.04)
        series = self.usual.series + 0.4 * self.departures[random.integers(len(self.departures))]
        series[1:, _LEGS] *= np.exp(0.7 * haste)
        series[1:, _ARMS] *= random.lognormal(2 * haste, 0.12)
        series[0] += 0.25 * (_posture(random) - _posture(random))
        series[0, indices("head"), :2] += np.radians(random.normal(0, [3, 8]))  # Looking about.
        return Stride(series, self.usual.seconds * np.exp(-haste))


def with_busy_arms(stride: Stride, random: Generator) -> Stride:
    """Hold one arm or both nearly still, as with a pocket or a telephone."""
    series = stride.series.copy()
    for side in [["left"], ["right"], ["left", "right"]][random.integers(3)]:
        arm, forearm = NAMES.index(f"{side} arm"), NAMES.index(f"{side} forearm")
        series[1:, [arm, forearm]] *= 0.15
        series[0, forearm, _PITCH] = -np.radians(random.uniform(15, 90))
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
