import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from gaitzoo import read_clip
from gaitzoo.data import BENCHMARKS, GaitDataset, Omissions, Partition, prepare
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
        (tmp_path, r"found walk\.avi .a video"),
        (people / "p0/walk0", "it is one clip"),
        (tmp_path / "no", "not a folder"),
    ]:
        with pytest.raises(DatasetError, match=message):
            GaitDataset(root)


def test_every_path_is_used_or_counted(tmp_path):
    first, *rest = map(Image.fromarray, MASKS)
    for take in range(5):
        write_pickle(tmp_path / f"a/walk{take}_sil.pkl", ALIGNED)
        write_pickle(tmp_path / f"a/walk{take}_pose.pkl", np.ones((5, 17, 3)))
        for person in "bc":
            (tmp_path / person).mkdir(exist_ok=True)
        np.savez_compressed(tmp_path / f"b/walk{take}.npz", MASKS)
        first.save(tmp_path / f"b/walk{take}.png")
        first.save(tmp_path / f"c/walk{take}.png", save_all=True, append_images=rest)
    first.save(gif := tmp_path / "b/cut.gif", save_all=True, append_images=rest)
    gif.write_bytes(gif.read_bytes()[:900])
    (tmp_path / "d").symlink_to("unmounted")
    (tmp_path / "e").mkdir()
    (tmp_path / "e/walk.mp4").touch()
    np.save(tmp_path / "b/._walk0.npy", MASKS)
    dataset, omissions = GaitDataset(tmp_path), Omissions()
    used = [
        walk.path
        for i, walk in enumerate(dataset.walks)
        if dataset.try_read(i, omissions) is not None
    ]
    assert Counter(path.parent.name for path in used) == {"a": 5, "b": 5, "c": 5}
    assert "cut.gif is empty, cut off" in omissions.clips[0]
    files = {str(path) for path in tmp_path.rglob("*") if not path.is_dir()}
    assert files - {*map(str, [*used, gif])} == dataset.omissions.unused.keys() - {
        str(tmp_path / "e")
    }
    assert "a link to something that is missing" in "".join(dataset.omissions.lines())


def test_a_view_s_name_may_run_into_the_modality(tmp_path):
    for name in ("002-oversil-0", "003-overpar-0", "004-overpose-0"):
        write_pickle(tmp_path / f"601/NM1/over.avi/{name}.pkl", ALIGNED)
    assert GaitDataset(tmp_path, dataset="ccgr_mini").walks[0].path.stem == "002-oversil-0"


@pytest.mark.parametrize("labels", [1, 1 + np.arange(64)[:, None] // 6], ids=["0/1", "parts"])
def test_a_benchmark_s_faint_pickles_reach_the_model_white(labels, tmp_path):
    write_pickle(tmp_path / "1/cam/seq/seq.pkl", ((ALIGNED > 127) * labels).astype(np.uint8))
    assert np.array_equal(GaitDataset(tmp_path, dataset="gait3d")[0][0], 255 * (ALIGNED > 127))


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_benchmark_pickles_without_its_cache(name, tmp_path):
    write_frames(tmp_path / "1/a/b", MASKS)
    dataset = GaitDataset(tmp_path, dataset=name)
    clip = dataset[0][0]
    assert len(sent := pickle.dumps(dataset)) < clip.numel()
    assert torch.equal(pickle.loads(sent)[0][0], clip)


def test_prepare_keeps_the_source_s_split_unless_given_another(people, tmp_path):
    raw, out = shutil.copytree(people, tmp_path / "raw"), tmp_path / "out"
    (tmp_path / "other.json").write_text('{"TRAIN_SET": ["p5"], "TEST_SET": []}')
    for own, given, expected in [
        ("p0", None, "p0"),
        ("p1", None, "p1"),
        ("p1", "other.json", "p5"),
        ("p2", None, "p5"),
    ]:
        (raw / "partition.json").write_text(json.dumps({"TRAIN_SET": [own], "TEST_SET": []}))
        prepare(raw, out, partition=given and tmp_path / given, workers=1)
        assert GaitDataset(out, split="train").people == [expected]


def test_prepare_keeps_no_stale_or_truncated_clip(tmp_path):
    (raw := tmp_path / "raw/a").mkdir(parents=True)
    for path in (raw / "spoilt.npy", raw / "truncated.npy", tmp_path / "real.npy"):
        np.save(path, MASKS)
    (raw / "linked.npy").symlink_to(tmp_path / "real.npy")
    prepare(raw.parent, out := tmp_path / "out", workers=1)
    np.save(raw / "spoilt.npy", 0 * MASKS)
    np.save(tmp_path / "real.npy", MASKS[:3])
    os.truncate(out / "a/truncated.npy", 5000)
    prepare(raw.parent, out, workers=1)
    dataset = GaitDataset(out)
    assert (names(dataset), [len(clip) for clip, _ in dataset]) == (
        ["a/linked", "a/truncated"],
        [3, 5],
    )


WORKING = """
import os, signal, time
from gaitzoo.workers import in_parallel

def pid():
    time.sleep(0.1)
    return os.getpid()

print(next(results := in_parallel(pid, [()] * 1000, 2)), flush=True)
os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.mark.slow
def test_workers_end_with_their_parent():
    # They hold the pipe open, so this returns only once they are gone.
    done = subprocess.run([sys.executable, "-c", WORKING], capture_output=True, timeout=30)
    assert (done.returncode, done.stdout.strip().isdigit()) == (-signal.SIGTERM, True)
