"""Made-up walks in the CMU archive's layout, so that the tests need none of its files."""

import numpy as np

SPLAY = np.radians(20)
#: Name: parent, direction, length, axis and channels. Left limbs; the right ones mirror them.
TRUNK = {
    "lowerback": ("root", (0, 1, 0), 2, (0, 0, 0), "rx ry rz"),
    "thorax": ("lowerback", (0, 1, 0), 4, (0, 0, 0), "rx ry rz"),
    "upperneck": ("thorax", (0, 1, 0), 3, (0, 0, 0), "rx ry rz"),
    "head": ("upperneck", (0, 1, 0), 1.5, (0, 0, 0), "rx ry rz"),
}
LIMBS = {
    "hipjoint": ("root", (0.6, -0.8, 0), 2.5, (0, 0, 0), ""),
    "femur": ("?hipjoint", (np.sin(SPLAY), -np.cos(SPLAY), 0), 7, (0, 0, 20), "rx ry rz"),
    "tibia": ("?femur", (np.sin(SPLAY), -np.cos(SPLAY), 0), 7, (0, 0, 20), "rx"),
    "foot": ("?tibia", (0, 0, 1), 2, (-90, 0, 20), "rx rz"),
    "clavicle": ("thorax", (1, 0, 0), 3.5, (0, 0, 0), ""),
    "humerus": ("?clavicle", (1, 0, 0), 5, (0, 0, 0), "rx ry rz"),
    "radius": ("?humerus", (1, 0, 0), 3.5, (0, 0, 0), "ry"),
}
BONES = TRUNK | {
    side + name: (
        parent.replace("?", side),
        np.multiply(way, [sign, 1, 1]),
        length,
        np.multiply(axis, [1, sign, sign]),
        channels,
    )
    for side, sign in (("l", 1), ("r", -1))
    for name, (parent, way, length, axis, channels) in LIMBS.items()
}


def words(values):
    return " ".join(f"{value:.6g}" for value in values)


def skeleton():
    lines = ["# made up", ":version 1.10", ":units", "  angle deg", ":bonedata"]
    for number, (name, (_, way, length, axis, channels)) in enumerate(BONES.items(), start=1):
        lines += ["  begin", f"    id {number}", f"    name {name}", f"    direction {words(way)}"]
        lines += [f"    length {length}", f"    axis {words(axis)} XYZ"]
        lines += [f"    dof {channels}"] * bool(channels) + ["  end"]
    lines += [":hierarchy", "  begin"]
    for parent in ["root", *BONES]:
        if children := [name for name, bone in BONES.items() if bone[0] == parent]:
            lines.append(f"    {parent} {' '.join(children)}")
    return "\n".join([*lines, "  end", ""])


def channels_at(time, seconds, swing, heading, turning):
    """One frame's angles in degrees, for strides of ``seconds`` along ``heading``."""
    way, angle = np.radians(heading), 2 * np.pi * time / seconds + 1
    place = 22 * time * np.array([np.sin(way), 0, np.cos(way)]) + [0, 16, 0]
    frame = {"root": [*place, 0, heading + turning * time, 0]}
    frame |= {name: [0, 2 * np.sin(angle), 0] for name in TRUNK}
    for side, sign in (("l", 1), ("r", -1)):
        frame[f"{side}femur"] = [-sign * swing * np.sin(angle), 0, -sign * 20]
        frame[f"{side}tibia"] = [10]
        frame[f"{side}foot"] = [0, 0]
        frame[f"{side}humerus"] = [0, 15 * np.sin(angle), -sign * 85]
        frame[f"{side}radius"] = [-sign * 20]
    return frame


def write_subject(folder, name, seconds=1.0, swing=25, heading=0, turning=0):
    """Write four seconds of one subject's walk."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.asf").write_text(skeleton())
    lines = [":FULLY-SPECIFIED", ":DEGREES"]
    for number in range(480):
        frame = channels_at(number / 120, seconds, swing, heading, turning)
        lines += [str(number + 1), *(f"{bone} {words(angles)}" for bone, angles in frame.items())]
    (folder / f"{name}_01.amc").write_text("\n".join(lines))
    return folder
