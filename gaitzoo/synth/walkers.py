"""People who do not exist, and their walks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from gaitzoo.data.align import SIZE, align_frame
from gaitzoo.data.masks import find_figure
from gaitzoo.synth.body import Body, skin
from gaitzoo.synth.camera import Camera, paint
from gaitzoo.synth.damage import segment
from gaitzoo.synth.figure import Figure, Material, dress
from gaitzoo.synth.gait import Gait, with_busy_arms, with_hand_on_bag
from gaitzoo.synth.outfit import Bag, Outfit
from gaitzoo.synth.strides import Stride
from gaitzoo.synth.traits import traits

#: Counts the changes to what a seed draws, so that no folder mixes two renderers.
RENDERER = 3
RATE = 25  # Frames a second.
_CHANGED_CLOTHES, _BAG, _BUSY_ARMS = 0.22, 0.2, 0.05  # Shares of the walks.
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
    def draw(
        cls, random: Generator, subjects: Sequence[Sequence[Stride]], count: int
    ) -> list[Self]:
        return [
            cls(body, Gait.draw(random, subjects), Outfit.draw(random, body))
            for body in Body.draw(random, count)
        ]

    def traits(self) -> np.ndarray:
        """Describe the usual stride in the usual clothes."""
        return traits(dress(self.body, self.usual_outfit), self.body, self.gait.usual)

    def walk(
        self,
        random: Generator,
        frames: int | np.ndarray,
        damage: float = 1.0,
        size: tuple[int, int] = SIZE,
    ) -> Walk:
        """Film one walk, with its own camera, speed, clothes, bag and damage.

        ``frames`` is how many to film in a row, or the time of each, counted in frames.
        """
        outfit = self.usual_outfit
        if random.random() < _CHANGED_CLOTHES:
            outfit = outfit.changed(random, self.body)
        figure, stride = dress(self.body, outfit), self.gait.stride(random)
        walk_traits = traits(figure, self.body, stride)
        figure, stride = self._burden(figure, stride, random)

        times = frames if isinstance(frames, np.ndarray) else np.arange(frames)
        strides = (times - times.mean()) / (RATE * stride.seconds)
        camera = Camera.draw(random)
        camera = replace(
            camera,
            distance=max(camera.distance, 1.5 + 0.5 * np.ptp(strides)),  # Not in the walker's way.
            pixels=camera.pixels * size[0] / SIZE[0],
        )
        poses = stride.poses(strides + random.random())
        points, joints = skin(figure.points, figure.weights, self.body.joints, poses)
        points[..., 1] -= points[..., 1].min(1, keepdims=True)
        points[..., 2] += _SPEED * strides[:, None]
        points, pieces = _with_shadow(points, figure, random)
        clip = _segmented(paint(camera.project(points), pieces), random, damage, size)
        return Walk(clip, (joints - joints[:, :1]) @ camera.turn.T, camera.turn[2], walk_traits)

    def _burden(self, figure: Figure, stride: Stride, random: Generator) -> tuple[Figure, Stride]:
        """Perhaps give the walker a bag, or something else to do with their arms."""
        if random.random() < _BAG:
            figure = figure.with_bag(bag := Bag.draw(random, self.body))
            if bag.segment == "pelvis" and random.random() < 0.6:
                return figure, with_hand_on_bag(stride, bag.side, random)
        return figure, with_busy_arms(stride, random) if random.random() < _BUSY_ARMS else stride


def _segmented(
    painted: np.ndarray, random: Generator, damage: float, size: tuple[int, int]
) -> np.ndarray:
    """Painted materials ``[T, H, W]`` -> aligned masks ``[T, *size]``."""
    clip = []
    for mask, materials in zip(segment(painted, random, damage), painted, strict=True):
        frame = align_frame(find_figure(mask).mask, size)
        if frame is None:  # Damage left nothing. It stays whole, so that each keeps its joints.
            frame = align_frame(segment(materials, random, 0), size)
        clip.append(frame)
    return np.array(clip)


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
