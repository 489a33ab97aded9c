"""Cutting captured walks into strides that can loop."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from gaitzoo.errors import DatasetError, explain
from gaitzoo.files import StrPath, as_path
from gaitzoo.synth.mocap import RATE, Motion, read_motion, read_skeleton
from gaitzoo.synth.skeleton import SEGMENTS, TRUNK, indices, swing_to

HARMONICS = 7


@dataclass(frozen=True)
class Stride:
    """Two steps, starting as the left foot swings past the right.

    Attributes:
        series: the poses' Fourier series, complex ``[HARMONICS, segments, 3]``, the mean first.
    """

    series: np.ndarray
    seconds: float

    def poses(self, phases: np.ndarray) -> np.ndarray:
        """``[T]`` in strides -> ``[T, segments, 3]``."""
        waves = np.exp(2j * np.pi * np.outer(phases, np.arange(HARMONICS)))
        return np.tensordot(waves, self.series, 1).real


def read_strides(folder: StrPath) -> dict[str, list[Stride]]:
    """Return each subject's straight strides, from ``NN.asf`` and ``NN_*.amc`` at any depth."""
    subjects: dict[str, list[Stride]] = {}
    for skeleton in sorted(as_path(folder).rglob("[!.]*.asf")):
        path = skeleton
        try:
            bones = read_skeleton(skeleton)
            for path in sorted(skeleton.parent.glob(f"{skeleton.stem}_*.amc")):
                for stride in _straight_strides(read_motion(path, bones)):
                    subjects.setdefault(skeleton.stem, []).append(stride)
        except (LookupError, ValueError) as error:
            raise DatasetError(
                f"{path} is cut off, or is not in the CMU archive's layout: {explain(error)}"
            ) from error
    if not subjects:
        raise DatasetError(
            f"{folder} has no straight walk; expected files such as 07.asf and 07_01.amc, from "
            "mocap.cs.cmu.edu"
        )
    return subjects


def digest(subjects: dict[str, list[Stride]]) -> str:
    """Tell one set of captured walks from another."""
    durations = {name: [float(stride.seconds) for stride in own] for name, own in subjects.items()}
    return hashlib.sha256(repr(durations).encode()).hexdigest()[:16]


def _straight_strides(motion: Motion) -> Iterator[Stride]:
    facing = motion.turns["root"].apply([0, 0, 1])
    left_lead = ((motion.ends["ltibia"] - motion.ends["rtibia"]) * facing).sum(1)
    passings = np.flatnonzero((left_lead[:-1] < 0) & (left_lead[1:] >= 0))
    leg = motion.bones["lfemur"].length + motion.bones["ltibia"].length
    for start, end in pairwise(passings):
        sideways, _, onwards = travel = motion.ends["root"][end] - motion.ends["root"][start]
        straight = (facing[start:end] @ travel).min() > 0.93 * np.linalg.norm(travel)
        if straight and 0.8 < (end - start) / RATE < 1.6 and np.hypot(sideways, onwards) > leg:
            unturn = Rotation.from_euler("y", -np.arctan2(sideways, onwards))
            yield _looped(_poses(motion, slice(start, end + 1), unturn))


def _poses(motion: Motion, frames: slice, unturn: Rotation) -> np.ndarray:
    """Retarget captured frames to ``[T, segments, 3]``."""
    turns = []
    for name, segment in SEGMENTS.items():
        turn = unturn * motion.turns[segment.cmu][frames]
        if name.endswith("arm"):  # Captured twist is noisy, and no outline shows it.
            turn = swing_to(turn.apply(motion.bones[segment.cmu].direction))
        elif " " in name:  # At rest, CMU's legs and feet splay by 20 degrees.
            turn = turn * swing_to(motion.bones[f"{name[0]}femur"].direction)
        turns.append(turn.as_rotvec())
    poses = np.stack(turns, 1)
    # Where the markers sat decides these angles more than the walker does.
    poses[:, TRUNK] -= poses[:, TRUNK].mean(0)
    for foot, standing in zip(indices("foot"), (len(poses) // 2, 0), strict=True):
        poses[:, foot] -= poses[standing, foot] * [1, 0, 1]
    return poses


def _looped(poses: np.ndarray) -> Stride:
    drift = np.linspace(-0.5, 0.5, len(poses))[:, None, None] * (poses[-1] - poses[0])
    series = np.fft.rfft((poses - drift)[:-1], axis=0, norm="forward")[:HARMONICS]
    series[1:] *= 2
    return Stride(series, (len(poses) - 1) / RATE)
