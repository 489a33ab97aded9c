"""Reading the CMU archive's skeletons (ASF) and motions (AMC)."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

RATE = 120  # Frames a second. The files do not record it.


@dataclass(frozen=True)
class Bone:
    """One bone at rest. Axes are x to the walker's left, y up and z forward."""

    parent: str
    direction: np.ndarray
    length: float
    axes: Rotation
    channels: list[int]


@dataclass(frozen=True)
class Motion:
    """For each bone and ``"root"``: its turn from rest in the world, and its end ``[T, 3]``."""

    bones: dict[str, Bone]
    turns: dict[str, Rotation]
    ends: dict[str, np.ndarray]


def read_skeleton(path: Path) -> dict[str, Bone]:
    """Return an ASF file's bones, parents first."""
    bonedata, hierarchy = path.read_text("latin-1").split(":bonedata")[1].split(":hierarchy")
    blocks = [_keyed(block) for block in re.findall(r"\bbegin\b(.*?)\bend\b", bonedata, re.DOTALL)]
    by_name = {block["name"][0]: block for block in blocks}
    return {
        child: Bone(
            parent,
            np.array(by_name[child]["direction"], float),
            float(by_name[child]["length"][0]),
            _euler(np.array(by_name[child]["axis"][:3], float)),
            [["rx", "ry", "rz"].index(channel) for channel in by_name[child].get("dof", [])],
        )
        for parent, children in _keyed(hierarchy).items()
        for child in children
    }


def read_motion(path: Path, bones: dict[str, Bone]) -> Motion:
    """Play an AMC file on its skeleton."""
    rows: dict[str, list[list[str]]] = {}
    for name, *values in filter(None, map(str.split, path.read_text("latin-1").splitlines())):
        rows.setdefault(name, []).append(values)
    root = np.array(rows["root"], float)
    turns, ends = {"root": _euler(root[:, 3:])}, {"root": root[:, :3]}
    for name, bone in bones.items():
        angles = np.zeros((len(root), 3))
        if bone.channels:
            angles[:, bone.channels] = np.array(rows[name], float)
        turns[name] = turns[bone.parent] * bone.axes * _euler(angles) * bone.axes.inv()
        ends[name] = ends[bone.parent] + turns[name].apply(bone.direction * bone.length)
    return Motion(bones, turns, ends)


def _keyed(text: str) -> dict[str, list[str]]:
    return {key: rest for key, *rest in filter(None, map(str.split, text.splitlines()))}


def _euler(degrees: np.ndarray) -> Rotation:
    return Rotation.from_euler("xyz", degrees, degrees=True)
