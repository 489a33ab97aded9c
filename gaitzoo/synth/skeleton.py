"""The rigid segments that motion capture and body meshes have in common.

A pose gives each segment's turn away from standing upright with hanging arms, as a rotation vector
in the walker's own axes: x to the left, y up, z forward. Turns are not relative to the parent.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

DOWN = np.array([0.0, -1.0, 0.0])


class Segment(NamedTuple):
    """Its parent, its bone in CMU's skeletons, and its bones in anny's rig, the first leading."""

    parent: str
    cmu: str
    anny: tuple[str, ...]


def _limbs(side: str) -> dict[str, Segment]:
    cmu, rig = side[0], side.title()
    hand = (f"{rig}Hand", f"{rig[0]}Thumb", f"{rig}FingerBase", f"{rig}HandFinger1")
    return {
        f"{side} arm": Segment("chest", f"{cmu}humerus", (f"{rig}Arm",)),
        f"{side} forearm": Segment(f"{side} arm", f"{cmu}radius", (f"{rig}ForeArm", *hand)),
        f"{side} thigh": Segment("pelvis", f"{cmu}femur", (f"{rig}UpLeg",)),
        f"{side} shin": Segment(f"{side} thigh", f"{cmu}tibia", (f"{rig}Leg",)),
        f"{side} foot": Segment(f"{side} shin", f"{cmu}foot", (f"{rig}Foot", f"{rig}ToeBase")),
    }


SEGMENTS = {
    "pelvis": Segment("", "root", ("Hips", "LHipJoint", "RHipJoint")),
    "belly": Segment("pelvis", "lowerback", ("LowerBack",)),
    "chest": Segment("belly", "thorax", ("Spine", "Spine1", "LeftShoulder", "RightShoulder")),
    "neck": Segment("chest", "upperneck", ("Neck", "Neck1")),
    "head": Segment("neck", "head", ("Head",)),
    **_limbs("left"),
    **_limbs("right"),
}
NAMES = list(SEGMENTS)
TRUNK = [NAMES.index(name) for name in NAMES if " " not in name]


def indices(*kinds: str) -> list[int]:
    """Number the segments of these kinds: ``"arm"`` is the left and then the right arm."""
    return [index for index, name in enumerate(NAMES) if name.split()[-1] in kinds]


def mirrored(poses: np.ndarray) -> np.ndarray:
    """Swap left and right in ``[..., segments, 3]``."""
    left, right = ([i for i, n in enumerate(NAMES) if side in n] for side in ("left", "right"))
    return poses[..., TRUNK + right + left, :] * [1, -1, -1]


def swing_to(directions: np.ndarray) -> Rotation:
    """Return the shortest turn from hanging down to each of ``[..., 3]``."""
    unit = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    return Rotation.from_quat(np.concatenate([np.cross(DOWN, unit), 1 - unit[..., 1:2]], -1))
