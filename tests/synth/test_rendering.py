"""These load anny, whose first use on a machine fills a cache for a minute or two."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

import gaitzoo
from gaitzoo.data import GaitDataset
from gaitzoo.data.align import is_aligned
from gaitzoo.errors import DatasetError
from gaitzoo.synth import Walker, read_strides, write_dataset
from gaitzoo.synth.body import rig, skin
from gaitzoo.synth.camera import Camera, paint
from gaitzoo.synth.damage import segment
from gaitzoo.synth.figure import dress
from gaitzoo.synth.outfit import Bag, Hair
from gaitzoo.synth.skeleton import indices
from tests.helpers import TINY_GAT, python

pytestmark = pytest.mark.slow
SMALL = {"people": 3, "test_people": 2, "walks": 2, "frames": 12, "workers": 1}
SHORT = Hair(thickness=0.005, crown=0, end=None, ponytail=None)
SIDE = Camera(azimuth=np.pi / 2, elevation=0, roll=0, distance=6, pixels=200, aspect=1)


@pytest.fixture
def walker(motions):
    return Walker.draw(np.random.default_rng(0), list(read_strides(motions).values()), 1)[0]


def painted(walker, figure, frames=1):
    poses = walker.gait.usual.poses(0.25 + np.arange(frames) / 25)
    pixels = SIDE.project(skin(figure.points, figure.weights, walker.body.joints, poses)[0])
    return paint(pixels, figure.pieces), pixels


def plain_outfit(walker):
    return replace(walker.usual_outfit, top_hem=0.55, skirt_hem=None, hood=0, hair=SHORT)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.npy")}


def test_convex_pieces_give_nearly_the_outline_of_the_whole_mesh(walker):
    figure = dress(walker.body, plain_outfit(walker))
    (hulls,), (pixels,) = painted(walker, figure)
    corners = np.rint(pixels.T - np.floor(pixels.min(1)) + 5).astype(np.int32)
    mesh = np.zeros_like(hulls)
    for face in rig().faces.numpy():
        cv2.fillConvexPoly(mesh, corners[face], 1)
    assert (mesh & (hulls > 0)).sum() / (mesh | (hulls > 0)).sum() > 0.85  # Hulls bridge hollows.
    assert np.ptp(np.flatnonzero(hulls.any(1))) == pytest.approx(200, rel=0.07)


def test_coats_skirts_hair_and_bags_each_widen_the_outline(walker):
    plain = plain_outfit(walker)
    bare = dress(walker.body, plain)
    extras = [{"top_hem": 0.3}, {"skirt_hem": 0.2}, {"hood": 1.2}]
    extras += [{"hair": replace(SHORT, end=0.76)}, {"hair": replace(SHORT, ponytail=(0.9, 0.04))}]
    figures = [dress(walker.body, replace(plain, **extra)) for extra in extras]
    figures += [
        bare.with_bag(Bag.draw(np.random.default_rng(seed), walker.body)) for seed in range(3)
    ]
    area = np.count_nonzero(painted(walker, bare, 12)[0])
    assert all(
        np.count_nonzero(painted(walker, figure, 12)[0]) > 1.003 * area for figure in figures
    )


def test_more_damage_loses_more_of_the_walker(walker):
    materials = painted(walker, dress(walker.body, walker.usual_outfit), 6)[0]
    errors = [
        np.mean(
            [
                (segment(materials, np.random.default_rng(seed), damage) > 0) != (materials > 0)
                for seed in range(20)
            ]
        )
        for damage in (0, 0.3, 3)
    ]
    assert 0 == errors[0] < errors[1] < errors[2] / 2


def test_the_truth_describes_the_clip(walker):
    walks = [walker.walk(np.random.default_rng(seed), 25, damage=0) for seed in range(12)]
    walk = max(walks, key=lambda each: abs(each.view[0]))
    assert is_aligned(walk.clip)
    ankles = walk.joints[:, indices("foot"), 0]
    spread = [np.ptp(np.flatnonzero(frame[-14:].any(0))) for frame in walk.clip]
    assert np.corrcoef(spread, np.ptp(ankles, axis=1))[0, 1] > 0.9


def test_a_dataset_is_seeded_resumes_and_grows(motions, tmp_path):
    write_dataset(motions, tmp_path / "whole", **SMALL | {"workers": 2})
    write_dataset(motions, tmp_path / "grown", **SMALL | {"people": 2})
    (tmp_path / "grown/train-000001/truth.npz").unlink()
    (tmp_path / "grown/train-000001/walk-001.npy").write_bytes(b"cut")
    write_dataset(motions, tmp_path / "grown", **SMALL)
    assert contents(tmp_path / "grown") == contents(tmp_path / "whole")
    write_dataset(motions, tmp_path / "other", **SMALL, seed=1)
    assert (
        len({*contents(tmp_path / "other").values(), *contents(tmp_path / "whole").values()}) == 20
    )


def test_test_subjects_move_the_test_people_alone(motions, tmp_path):
    partition = write_dataset(motions, tmp_path, **SMALL | {"frames": 30}, test_subjects=["02"])
    ankles = {
        name: np.load(tmp_path / name / "truth.npz")["joints"][:, :, indices("foot")]
        for name in partition.train + partition.test
    }
    step = {name: np.linalg.norm(np.diff(at, axis=2), axis=-1).max() for name, at in ankles.items()}
    assert max(map(step.get, partition.test)) < min(map(step.get, partition.train))


def test_train_reads_it(motions, tmp_path):
    python(
        "-m",
        "gaitzoo",
        "synth",
        motions,
        "--out",
        data := tmp_path / "data",
        "--people",
        8,
        "--test-people",
        2,
        "--frames",
        12,
        "--workers",
        1,
    )
    assert len(GaitDataset(data, split="test")) == 16
    model = gaitzoo.train("gat_nano", data, tmp_path / "run", options=TINY_GAT, steps=2, frames=4)
    assert model.num_classes == 8


def test_other_files_and_other_settings_are_never_mixed_in(motions, people, tmp_path):
    write_dataset(motions, tmp_path / "ours", **SMALL)
    before = contents(tmp_path / "ours")
    with pytest.raises(DatasetError, match=r"rendered with .*'frames': 12"):
        write_dataset(motions, tmp_path / "ours", **SMALL | {"frames": 13})
    with pytest.raises(DatasetError, match="rendered with"):
        gaitzoo.data.prepare(people, tmp_path / "ours")
    with pytest.raises(DatasetError, match="other files"):
        write_dataset(motions, shutil.copytree(people, tmp_path / "theirs"), **SMALL)
    assert contents(tmp_path / "ours") == before
    assert len(GaitDataset(tmp_path / "ours")) == 10


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"frames": 251}, "frames must lie between 1 and 250"),
        ({"people": 0, "test_people": 0}, "test people must"),
        ({"damage": float("nan")}, "damage must"),
        ({"test_subjects": ["2"]}, "did you mean 02"),
        ({"test_subjects": ["01", "02"]}, "leave some for training"),
    ],
)
def test_bad_settings_write_nothing(setting, message, motions, tmp_path):
    with pytest.raises(ValueError, match=message):
        write_dataset(motions, tmp_path / "out", **SMALL | setting)
    assert not (tmp_path / "out").exists()
