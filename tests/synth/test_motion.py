import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from gaitzoo.errors import DatasetError
from gaitzoo.synth import read_strides
from gaitzoo.synth.body import skin
from gaitzoo.synth.mocap import read_motion, read_skeleton
from gaitzoo.synth.skeleton import DOWN, NAMES, SEGMENTS, mirrored, swing_to
from tests.synth.capture import BONES, channels_at, write_subject


def matrix(degrees):
    """Turn about x, then y, then z."""
    (cx, cy, cz), (sx, sy, sz) = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    about_x = np.array([[1, 0, 0], [0, cx, -sx], [0, sx, cx]])
    about_y = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    return np.array([[cz, -sz, 0], [sz, cz, 0], [0, 0, 1]]) @ about_y @ about_x


def test_bones_end_where_plain_matrices_put_them(tmp_path):
    write_subject(tmp_path, "01", heading=40)
    motion = read_motion(tmp_path / "01_01.amc", read_skeleton(tmp_path / "01.asf"))
    frame = channels_at(50 / 120, 1.0, 25, 40, 0)
    turns, ends = {"root": matrix(frame["root"][3:])}, {"root": np.array(frame["root"][:3])}
    for name, (parent, way, length, axis, channels) in BONES.items():
        given_angles = dict(zip(channels.split(), frame.get(name, []), strict=True))
        own = matrix([given_angles.get(channel, 0) for channel in ("rx", "ry", "rz")])
        turns[name] = turns[parent] @ matrix(axis) @ own @ matrix(axis).T
        ends[name] = ends[parent] + turns[name] @ np.multiply(way, length)
        np.testing.assert_allclose(motion.ends[name][50], ends[name], atol=1e-3)


@pytest.mark.parametrize("heading", [0, 75, 180])
def test_strides_have_the_captured_period_and_swing_whatever_the_heading(heading, tmp_path):
    strides = read_strides(write_subject(tmp_path, "01", 1.2, 22, heading))["01"]
    assert [stride.seconds for stride in strides] == pytest.approx([1.2, 1.2], abs=0.01)
    phases = np.arange(16) / 16
    poses = np.degrees(strides[0].poses(phases))
    forward = np.outer(-22 * np.sin(2 * np.pi * phases), [1, 0, 0])  # And no splay is left.
    np.testing.assert_allclose(poses[:, NAMES.index("left thigh")], forward, atol=1.5)
    np.testing.assert_allclose(poses[:, NAMES.index("right thigh")], -forward, atol=1.5)
    np.testing.assert_allclose(mirrored(poses), np.roll(poses, 8, 0), atol=1.5)


def test_windows_line_ends_and_macos_clutter_change_nothing(tmp_path):
    (expected, *_) = read_strides(write_subject(tmp_path, "01"))["01"]
    for path in list(tmp_path.iterdir()):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
        path.with_name(f"._{path.name}").write_bytes(b"\0\5")
    assert np.array_equal(read_strides(tmp_path)["01"][0].series, expected.series)


def test_unusable_captures_name_their_fault(tmp_path):
    with pytest.raises(DatasetError, match="no straight walk"):
        read_strides(write_subject(tmp_path, "01", turning=60))
    motion = tmp_path / "01_01.amc"
    motion.write_text(motion.read_text()[:-200])
    with pytest.raises(DatasetError, match=r"01_01\.amc is cut off"):
        read_strides(tmp_path)


@given(st.integers(0, 1000))
def test_swings_reach_their_direction(seed):
    direction = np.random.default_rng(seed).normal(size=3)
    reached = swing_to(direction).apply(DOWN)
    np.testing.assert_allclose(reached, direction / np.linalg.norm(direction), atol=1e-9)


@given(st.integers(0, 1000))
def test_skinning_equals_a_loop_over_segments(seed):
    random = np.random.default_rng(seed)
    points, joints = random.normal(size=(6, 3)), random.normal(size=(len(NAMES), 3))
    weights, poses = (
        random.dirichlet(np.ones(len(NAMES)), 6),
        random.normal(size=(2, len(NAMES), 3)),
    )
    for pose, actual, actual_joints in zip(
        poses, *skin(points, weights, joints, poses), strict=True
    ):
        moves, expected = {"": lambda x: x}, 0
        for index, (name, segment) in enumerate(SEGMENTS.items()):
            turn, rest = Rotation.from_rotvec(pose[index]), joints[index]
            joint = moves[segment.parent](rest)
            moves[name] = lambda x, turn=turn, rest=rest, joint=joint: turn.apply(x - rest) + joint
            expected += weights[:, index, None] * moves[name](points)
            np.testing.assert_allclose(actual_joints[index], joint, atol=1e-9)
        np.testing.assert_allclose(actual, expected, atol=1e-9)
