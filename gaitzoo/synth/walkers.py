"""People who do not exist, and their walks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from gaitzoo.data.align import align_frame
from gaitzoo.data.masks import find_figure
from gaitzoo.synth.body import Body, skin
from gaitzoo.synth.camera import Camera, paint
from gaitzoo.synth.damage import segment
from gaitzoo.synth.gait import Gait, with_busy_arms
from gaitzoo.synth.outfit import Figure, Material, Outfit, dress, with_bag
from gaitzoo.synth.strides import Stride
from gaitzoo.synth.traits import traits

RATE = 25  # Frames a second.
_CHANGED_CLOTHES, _BAG, _BUSY_ARMS = 0.3, 0.15, 0.08  # Shares of the walks.
_SPEED = 0.8  # Body heights a stride.


@dataclass(frozen=True)
class Walk:
    """An aligned clip, and the truth behind it. Lengths are in body heights.

    Attributes:
        clip: uint8 ``[T, 64, 64]``.
        joints: ``[T, segments, 3]`` in the camera's axes, about the pelvis.
        view: the direction to the camera in the walker's axes, ``[3]``.
        traits: what this walk looks like from no view in particular; see ``traits``.
    """

    clip: np.ndarray
    joints: np.ndarray
    view: np.ndarray
    traits: np.ndarray


@dataclass(frozen=True)
class Walker:
    """An identity: a body and a way of walking, with the clothes that it most often wears."""

    body: Body
    gait: Gait
    usual_outfit: Outfit

    @classmethod
    def draw(cls, random: Generator, subjects: Sequence[Sequence[Stride]]) -> Self:
        body = Body.draw(random)
        return cls(body, Gait.draw(random, subjects), Outfit.draw(random, body))

    def walk(self, random: Generator, frames: int, damage: float = 1.0) -> Walk:
        """Film one walk, with its own camera, speed, clothes, bag and damage."""
        changed = random.random() < _CHANGED_CLOTHES
        figure = dress(self.body, Outfit.draw(random, self.body) if changed else self.usual_outfit)
        stride, camera = self.gait.stride(random), Camera.draw(random)
        walk_traits = traits(figure, self.body, stride)
        if random.random() < _BAG:
            figure = with_bag(figure, self.body, random)
        if random.random() < _BUSY_ARMS:
            stride = with_busy_arms(stride, random)

        strides = (np.arange(frames) - frames / 2) / (RATE * stride.seconds)
        # A long walk must not run into the camera.
        camera = replace(camera, distance=max(camera.distance, 1.5 - 1.2 * _SPEED * strides[0]))
        poses = stride.poses(strides + random.random())
        points, joints = skin(figure.points, figure.weights, self.body.joints, poses)
        points[..., 1] -= points[..., 1].min(1, keepdims=True)
        points[..., 2] += _SPEED * strides[:, None]
        points, pieces = _with_shadow(points, figure, random)
        painted = paint(camera.project(points), pieces)

        clip = []
        for mask, materials in zip(segment(painted, random, damage), painted, strict=True):
            frame = align_frame(find_figure(mask).mask)
            # Where damage leaves nothing, the frame stays whole, so that each keeps its joints.
            clip.append(align_frame(segment(materials, random, 0)) if frame is None else frame)
        seen_joints = (joints - joints[:, :1]) @ camera.turn.T
        return Walk(np.array(clip), seen_joints, camera.turn[2], walk_traits)


def _with_shadow(
    points: np.ndarray, figure: Figure, random: Generator
) -> tuple[np.ndarray, list[tuple[Material, np.ndarray]]]:
    """Add the feet's shadow on the ground to ``[T, N, 3]`` and to the pieces."""
    feet = np.concatenate(
        [members[::4] for material, members in figure.pieces if material == Material.SHOES]
    )
    ground = points[:, feet] * [1, 0, 1]
    shadow = np.concatenate(
        [ground, ground + random.normal(0, 0.06, 3) * [1, 0, 1] - [0, 0.012, 0]], 1
    )
    members = points.shape[1] + np.arange(shadow.shape[1])
    return np.concatenate([points, shadow], 1), [*figure.pieces, (Material.SHADOW, members)]
