"""Adult bodies from anny, and how they follow a pose."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import anny
import numpy as np
import torch
from filelock import FileLock
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from gaitzoo.synth.skeleton import DOWN, NAMES, SEGMENTS, indices, swing_to

_TO_OUR_AXES = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
#: anny's local shapes that an outline shows, and the spread of each. ``?`` is both sides.
_SHAPES = {
    "head-scale-vert-incr": 0.3,
    "head-scale-depth-incr": 0.2,
    "head-scale-horiz-incr": 0.2,
    "measure-neck-height-incr": 0.4,
    "measure-neck-circ-incr": 0.3,
    "measure-shoulder-dist-incr": 0.4,
    "torso-scale-horiz-incr": 0.2,
    "torso-scale-depth-incr": 0.2,
    "torso-scale-vert-incr": 0.25,
    "torso-vshape-incr": 0.3,
    "hip-scale-horiz-incr": 0.2,
    "buttocks-volume-incr": 0.4,
    "upperlegs-height-incr": 0.3,
    "lowerlegs-height-incr": 0.3,
    "measure-upperarm-length-incr": 0.3,
    "measure-lowerarm-length-incr": 0.3,
    "?-leg-valgus-incr": 0.25,
    "?-foot-scale-incr": 0.25,
}
#: Those that grow with weight, and how fast.
_GIRTHS = {
    "measure-waist-circ-incr": 0.9,
    "measure-hips-circ-incr": 0.5,
    "measure-thigh-circ-incr": 0.6,
    "measure-calf-circ-incr": 0.5,
    "measure-upperarm-circ-incr": 0.6,
    "stomach-pregnant-incr": 0.25,
}
#: How far real people's outlines lie outside anny's, in body heights.
_FLESH = {
    ("pelvis", "thigh"): -0.0063,
    ("belly", "chest"): 0.0006,
    ("neck",): -0.0009,
    ("arm", "forearm"): 0.0018,
}


@cache
def rig() -> Any:
    """Load anny's coarse mesh. Its ``smpl`` topologies would forbid commercial use."""
    # Its first use fills a cache, which another process must not read half written.
    with FileLock(anny.paths.get_anny_cache_path() / "gaitzoo.lock"):
        return anny.Anny(
            rig="cmu_mb",
            topology="notoes_collapse10pc",
            local_changes="default",
            skinning_method="lbs",
        )


@cache
def skin_weights() -> np.ndarray:
    """``[vertices, segments]``: how far each vertex follows each segment."""
    owner = {
        bone: index for index, segment in enumerate(SEGMENTS.values()) for bone in segment.anny
    }
    owners = torch.tensor([owner[bone] for bone in rig().bone_labels])
    weights = rig().vertex_bone_weights
    by_segment = weights.new_zeros(len(weights), len(NAMES))
    return by_segment.scatter_add(1, owners[rig().vertex_bone_indices], weights).numpy()


@cache
def share(*kinds: str) -> np.ndarray:
    """``[vertices]``: how far each follows the segments of these kinds."""
    return skin_weights()[:, indices(*kinds)].sum(1)


@dataclass(frozen=True)
class Body:
    """A mesh standing upright on y = 0 with hanging arms, in units of its own height.

    Attributes:
        vertices, normals: ``[vertices, 3]``.
        joints: ``[segments, 3]``, where each segment turns.
        femininity: anny's gender, from 0 to 1.
    """

    vertices: np.ndarray
    normals: np.ndarray
    joints: np.ndarray
    femininity: float

    @classmethod
    def draw(cls, random: Generator, count: int) -> list[Self]:
        """Draw several at once, which anny makes in about the time of one."""
        phenotypes, shapes = zip(*(_draw_build(random) for _ in range(count)), strict=True)
        with torch.no_grad():
            rest = rig()(phenotype_kwargs=_stack(phenotypes), local_changes_kwargs=_stack(shapes))
        vertices, heads = (
            rest[key].numpy() @ _TO_OUR_AXES for key in ("rest_vertices", "rest_bone_heads")
        )
        return [
            cls._from_mesh(random, mesh, bones, phenotype["gender"])
            for mesh, bones, phenotype in zip(vertices, heads, phenotypes, strict=True)
        ]

    @classmethod
    def _from_mesh(
        cls, random: Generator, vertices: np.ndarray, heads: np.ndarray, femininity: float
    ) -> Self:
        vertices, joints = _stand(vertices, dict(zip(rig().bone_labels, heads, strict=True)))
        vertices, joints = _lower_shoulders(vertices, joints, random.uniform(-0.005, 0.035))
        floor, metres = [0, vertices[:, 1].min(), 0], np.ptp(vertices[:, 1])
        vertices, joints = (vertices - floor) / metres, (joints - floor) / metres
        vertices, joints = _reproportion(random, vertices, joints)
        normals = _normals(vertices)
        flesh = lumps(random, vertices, 0.0015) + random.uniform(-0.0035, 0.0005)
        flesh += sum(depth * share(*kinds) for kinds, depth in _FLESH.items())
        return cls(vertices + flesh[:, None] * normals, normals, joints, femininity)


def lumps(random: Generator, vertices: np.ndarray, depth: float) -> np.ndarray:
    """``[vertices]``: smooth noise of this spread, the same on the left and the right."""
    folded = np.c_[np.abs(vertices[:, 0]), vertices[:, 1:]]
    waves = np.cos(folded @ random.normal(0, 22, (3, 12)) + random.uniform(0, 2 * np.pi, 12))
    return depth * waves.sum(1) / 6**0.5


def skin(
    points: np.ndarray, weights: np.ndarray, joints: np.ndarray, poses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move ``points`` ``[N, 3]``, tied to segments by ``weights`` ``[N, segments]``, into poses.

    Returns the points ``[T, N, 3]`` and the joints ``[T, segments, 3]``. The pelvis stays put.
    """
    turns = Rotation.from_rotvec(poses.reshape(-1, 3)).as_matrix().reshape(*poses.shape, 3)
    moved = np.repeat(joints[None], len(poses), 0)
    for index, segment in list(enumerate(SEGMENTS.values()))[1:]:
        parent = NAMES.index(segment.parent)
        moved[:, index] = moved[:, parent] + turns[:, parent] @ (joints[index] - joints[parent])
    # One matrix product blends all segments: [N, segments * 4] by [T, segments * 4, 3].
    local = np.concatenate([points[:, None] - joints, np.ones((*weights.shape, 1))], -1)
    transforms = np.concatenate([turns.mT, moved[:, :, None]], 2).reshape(len(poses), -1, 3)
    blend = (local * weights[..., None]).reshape(len(points), -1)
    return np.tensordot(transforms, blend, (1, 1)).mT, moved


def _draw_build(random: Generator) -> tuple[dict[str, float], dict[str, float]]:
    """Return anny's phenotype and local shapes for one adult."""
    femininity, weight = random.beta(0.3, 0.3), random.beta(2.2, 2.0)
    phenotype = {
        "gender": femininity,
        "weight": weight,
        "age": random.uniform(0.62, 1),
        "muscle": random.beta(3, 3),
        "height": np.clip(random.normal(0.33, 0.09), 0, 1),
        "proportions": random.beta(2, 2),
    }
    shapes = {
        name: random.normal(0.6 * (2 * weight - 0.8) * rate, 0.2 * rate)
        for name, rate in _GIRTHS.items()
    }
    for name, spread in _SHAPES.items():
        sides = {name.replace("?", side) for side in "lr"}
        shapes |= dict.fromkeys(sides, random.normal(0, spread))
    larger_head = random.normal(0.15, 0.2)
    shapes |= {name: value + larger_head for name, value in shapes.items() if "head" in name}
    return phenotype, shapes


def _stack(builds: Sequence[dict[str, float]]) -> dict[str, torch.Tensor]:
    return {
        name: torch.tensor([build[name] for build in builds], dtype=rig().dtype)
        for name in builds[0]
    }


def _stand(vertices: np.ndarray, heads: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Straighten the limbs, which anny spreads."""
    bones, pose = rig().bone_labels, np.zeros((len(NAMES), 3))
    joints = np.array([heads[segment.anny[0]] for segment in SEGMENTS.values()])
    for index, (name, segment) in enumerate(SEGMENTS.items()):
        if name.endswith(("arm", "thigh", "shin")):
            child = bones[list(rig().bone_parents).index(bones.index(segment.anny[0]))]
            pose[index] = -swing_to(heads[child] - joints[index]).as_rotvec()
    (vertices,), (joints,) = skin(vertices, skin_weights(), joints, pose[None])
    return vertices, joints


def _lower_shoulders(
    vertices: np.ndarray, joints: np.ndarray, drop: float
) -> tuple[np.ndarray, np.ndarray]:
    """Let the shoulders slope by ``drop`` metres; the rig leaves them square."""
    arms, weights = indices("arm", "forearm"), skin_weights()
    outwards = np.clip(np.abs(vertices[:, 0]) / joints[arms[0], 0], 0, 1)
    share = weights[:, arms].sum(1) + outwards * weights[:, NAMES.index("chest")]
    on_arms = np.isin(np.arange(len(joints)), arms)
    return vertices + drop * share[:, None] * DOWN, joints + drop * on_arms[:, None] * DOWN


def _reproportion(
    random: Generator, vertices: np.ndarray, joints: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Slim the body and set its trunk back, as real outlines are, and stretch it unevenly."""
    points = np.concatenate([vertices, joints]) * [0.98, 1, 0.96]
    points[:, 2] -= np.interp(points[:, 1], [0.45, 0.6, 0.8, 0.9], [0, 0.013, 0.013, 0])
    stretch = random.normal([-0.001, -0.003, 0, 0.002], [0.004, 0.003, 0.002, 0.002])
    points[:, 1] += np.sin(np.pi * points[:, 1:2] * np.arange(1, 5)) @ stretch
    return points[: len(vertices)], points[len(vertices) :]


def _normals(vertices: np.ndarray) -> np.ndarray:
    faces = rig().faces.numpy()
    first, second, third = vertices[faces.T]
    normals = np.zeros_like(vertices)
    np.add.at(normals, faces, np.cross(second - first, third - first)[:, None])
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)
