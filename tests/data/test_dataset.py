import json
import pickle
import shutil

import numpy as np
import pytest
import torch

from gaitzoo import read_clip
from gaitzoo.data import GaitDataset, Partition, prepare
from gaitzoo.errors import DatasetError
from tests.walkers import draw_walk, write_frames

MASKS = draw_walk(frames=5)
ALIGNED = read_clip(MASKS).numpy()
SPECKLED = MASKS.copy()
SPECKLED[:, 0, 0] = 255


def write_pickle(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(array))


def names(dataset):
    return [walk.name for walk in dataset.walks]


def test_any_depth_and_any_format_in_one_tree(tmp_path):
    write_frames(tmp_path / "bo" / "day 1" / "left" / "walk10", MASKS)
    write_frames(tmp_path / "bo" / "day 1" / "left" / "walk9", MASKS)
    write_frames(tmp_path / "bo", MASKS[:1])  # A portrait, not a walk.
    write_frames(tmp_path / "Ånn", MASKS)
    write_pickle(tmp_path / "cy" / "nm" / "090" / "090.pkl", ALIGNED[..., 10:54])
    np.save(tmp_path / "cy" / "a.b.npy", MASKS)
    (tmp_path / "cy" / "loop").symlink_to(tmp_path)
    dataset = GaitDataset(tmp_path)
    assert sorted(names(dataset)) == [
        "bo/day 1/left/walk10",
        "bo/day 1/left/walk9",
        "cy/a.b",
        "cy/nm/090",
        "Ånn",
    ]
    assert dataset.people == ["bo", "cy", "Ånn"]
    for (clip, label), walk in zip(dataset, dataset.walks, strict=True):
        assert dataset.people[label] == walk.person
        assert np.array_equal(clip[..., 10:54], ALIGNED[..., 10:54])


def test_a_walk_kept_twice_is_ambiguous(tmp_path):
    write_frames(tmp_path / "bo/walk", MASKS)
    np.save(tmp_path / "bo/walk.npy", MASKS)
    with pytest.raises(DatasetError, match=r"walk\.npy and .*walk name one walk"):
        GaitDataset(tmp_path)


def test_changing_an_item_does_not_change_the_dataset(people):
    dataset = GaitDataset(people)
    dataset[0][0].zero_()
    assert dataset[0][0].any()


@pytest.mark.parametrize(
    ("dataset", "folders", "train", "test"),
    [
        (
            "CASIA-B",
            ["all/074/bg-01/000", "all/075/nm-01/018"],
            ["074/bg-01/000"],
            ["075/nm-01/018"],
        ),
        (
            "ccpg",
            ["099/U0_D0/01_0", "100/U0_D0_BG/02_1"],
            ["099/U0_D0/01_0"],
            ["100/U0_D0_BG/02_1"],
        ),
        (
            "oumvlp",
            ["Silhouette_015-01/00001", "Silhouette_000-00/00002", "Silhouette_000-00/10307"],
            ["00001/01/015"],
            ["00002/00/000", "10307/00/000"],
        ),
        (
            "grew",
            [
                "train/00001/aa",
                "test/gallery/00007/zz",
                "test/gallery/00007/bb",
                "test/probe/cc",
                "distractor/dd",
            ],
            ["00001train/00/aa"],
            ["00007/01/bb", "00007/02/zz", "probe/03/cc"],
        ),
        (
            "gait3d",
            ["2D_Silhouettes/a/cam/seq0", "2D_Silhouettes/b/cam/seq1"],
            ["a/cam/seq0"],
            ["b/cam/seq1"],
        ),
        (
            "sustech1k",
            ["a/00-nm/000/Sils_aligned", "a/00-nm/000/RGB_raw", "b/01-bg/090/Sils_aligned"],
            ["a/00-nm/000"],
            ["b/01-bg/090"],
        ),
    ],
)
def test_raw_benchmarks(dataset, folders, train, test, tmp_path):
    masks = SPECKLED[:, 10:74, 40:84] if dataset == "grew" else SPECKLED
    for folder in folders:
        write_frames(tmp_path / "raw" / folder, masks)
    partition = tmp_path / "split.json" if dataset in ("gait3d", "sustech1k") else None
    if partition:
        partition.write_text('{"TRAIN_SET": ["a"], "TEST_SET": ["b"]}')
    prepare(tmp_path / "raw", tmp_path / "out", dataset=dataset, partition=partition, workers=1)
    alignment = {"ccpg": "area", "grew": "none", "sustech1k": "resize"}.get(dataset, "exact")
    for split, expected in [("train", train), ("test", test)]:
        raw = GaitDataset(tmp_path / "raw", split=split, dataset=dataset, partition=partition)
        prepared = GaitDataset(tmp_path / "out", split=split)
        assert names(raw) == names(prepared) == expected
        assert torch.equal(raw[0][0], prepared[0][0])
        assert torch.equal(prepared[0][0], read_clip(masks, alignment=alignment))
    if dataset == "grew":
        assert np.array_equal(prepared[0][0][..., 10:54], masks)


@pytest.mark.parametrize(
    ("dataset", "wanted", "others"),
    [
        (
            "sustech1k",
            "06-000-Camera-Sils_aligned",
            ["05-000-Camera-RGB_raw", "07-000-Camera-Sils_raw", "14-sync-000-Camera-Sils_aligned"],
        ),
        ("ccgr_mini", "002-45_1.avi-sil", ["001-45_1.avi-par", "003-45_1.avi-pose"]),
        ("ccpg", "01_0-aligned-sils", ["01_0-aligned-rgbs", "01_0-ratios", "01_0-sils"]),
    ],
)
def test_released_pickles_give_their_silhouettes_unchanged(dataset, wanted, others, tmp_path):
    unaligned = np.roll(ALIGNED, 9, axis=2)
    for name in [wanted, *others]:
        write_pickle(
            tmp_path / "raw/601/CL1/45_1.avi" / f"{name}.pkl",
            unaligned if name == wanted else ALIGNED,
        )
    prepare(tmp_path / "raw", tmp_path / "out", dataset=dataset, workers=1)
    prepared = GaitDataset(tmp_path / "out")
    assert names(prepared) == ["601/CL1/45_1.avi"]
    assert np.array_equal(prepared[0][0], unaligned)


def test_prepare_skips_damage_lists_it_and_restarts(people, tmp_path):
    raw, out = shutil.copytree(people, tmp_path / "raw"), tmp_path / "out"
    (raw / "p0/walk0/003.png").write_bytes(b"")
    (raw / "p1/cut.pkl").write_bytes(pickle.dumps(MASKS)[:500])
    write_frames(raw / "p2/walk0", 0 * MASKS[:2])
    first = prepare(raw, out, workers=2)
    assert (first.clips, first.frames) == (18, 6 * (8 + 9 + 10) - 3)
    assert first.omissions.frames == {"damaged": 1, "blank": 2}
    assert "003.png" in first.omissions.files[0]
    assert "cut.pkl" in first.omissions.clips[0]
    assert isinstance(np.load(out / "p0/walk1.npy", mmap_mode="r"), np.memmap)

    # As a kill leaves it: unfinished, a clip missing, and the journal's last line cut short.
    stamps = {path: path.stat().st_mtime_ns for path in out.rglob("*.npy")}
    (out / "prepared.json").write_text('{"format_version": 1, "dataset": null, "complete": false}')
    (out / "prepared.jsonl").write_bytes((out / "prepared.jsonl").read_bytes()[:-9])
    (out / "p3/walk0.npy").unlink()
    with pytest.raises(DatasetError, match="has not finished"):
        GaitDataset(out)
    write_frames(raw / "p4/walk0", MASKS)
    assert prepare(raw, out, workers=1) == first
    redone = {
        path.relative_to(out).as_posix()
        for path, at in stamps.items()
        if path.stat().st_mtime_ns != at
    }
    assert redone == {"p3/walk0.npy", "p4/walk0.npy", "p5/walk2.npy"}


def test_prepare_refuses_to_keep_walks_that_the_source_has_lost(people, tmp_path):
    raw, out = shutil.copytree(people, tmp_path / "raw"), tmp_path / "out"
    prepare(raw, out, workers=1)
    (raw / "p0").rename(raw / "renamed")
    with pytest.raises(DatasetError, match=r"p0/walk0.*choose a new folder"):
        prepare(raw, out, workers=1)
    assert len(GaitDataset(out)) == 18


def test_prepare_never_mixes_or_overwrites(people, tmp_path):
    (tmp_path / "mine.txt").touch()
    for out, message in [(tmp_path, "holds other files"), (people / "out", "lies inside")]:
        with pytest.raises(DatasetError, match=message):
            prepare(people, out)
    with pytest.raises(DatasetError, match="expected casiab's layout"):
        prepare(people, tmp_path / "out", dataset="casiab")
    prepare(people, tmp_path / "out", workers=1)
    with pytest.raises(DatasetError, match="prepared as own data"):
        GaitDataset(tmp_path / "out", dataset="gait3d")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_partition_names_missing_people_before_any_work(encoding, people, tmp_path, caplog):
    path = tmp_path / "split.json"
    path.write_text(
        json.dumps({"TRAIN_SET": ["p2", "p1", "p1", "p9", 7], "TEST_SET": ["p3"]}), encoding
    )
    assert GaitDataset(people, split="test", partition=path).people == ["p3"]
    with pytest.raises(DatasetError, match=r"2 people who are not in .*: p9, 7\."):
        GaitDataset(people, split="train", partition=path)
    assert GaitDataset(people, split="train", partition=path, allow_missing=True).people == [
        "p1",
        "p2",
    ]
    assert "p9, 7" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"TRAIN_SET": ["a"], "TEST_SET": ["a"]}', "both trained and tested"),
        ('{"TRAIN_SET": "ab", "TEST_SET": []}', "list of names"),
        ('{"train": []}', "TRAIN_SET and TEST_SET"),
        ('{"TRAIN_SET": [,]}', "line 1"),
    ],
)
def test_bad_partitions(text, message, tmp_path):
    (tmp_path / "split.json").write_text(text)
    with pytest.raises(DatasetError, match=message):
        Partition.read(tmp_path / "split.json")


def test_wrong_folders_say_what_was_found(people, tmp_path):
    (tmp_path / "walk.avi").touch()
    for root, message in [
        (tmp_path, r"holds walk\.avi"),
        (people / "p0/walk0", "it is one clip"),
        (tmp_path / "no", "not a folder"),
    ]:
        with pytest.raises(DatasetError, match=message):
            GaitDataset(root)
