"""The files that the manual's commands name, drawn small."""

import json
import shutil

import numpy as np
import torch

import gaitzoo
from tests.helpers import tiny
from tests.synth.capture import write_subject
from tests.video.scenes import BLUE, Actor, film, write_video
from tests.walkers import draw_walk, write_frames, write_people


def write_workspace(root):
    write_people(root / "people", people=10, takes=4, frames=16)
    write_people(root / "others", people=3, takes=2)
    write_frames(root / "new-walks/monday", draw_walk(20, 16))
    names = [f"p{person}" for person in range(10)]
    _write_json(root / "split.json", TRAIN_SET=names[:6], TEST_SET=names[6:])
    rows = [f"p{n},{('control', 'patient')[n % 2]},{50 + 3 * n},{n % 3}" for n in range(10)]
    (root / "labels.csv").write_text("\n".join(["person,group,age,site", *rows]))
    write_subject(root / "cmu-walk", "01", seconds=0.9)
    write_subject(root / "cmu-walk", "02", seconds=1.5, swing=18)
    _write_videos(root)
    _write_casia(root)
    _write_gait3d(root)
    return root


def _write_videos(root):
    first, second = Actor(0, [(0, -30), (99, 430)]), Actor(1, [(0, 430), (99, -30)], BLUE, 48)
    write_video(root / "walk.mp4", film([first])[0])
    write_video(root / "street.mp4", film([first, second])[0])


def _write_casia(root):
    walks = [(kind, view) for kind in ("nm-01", "nm-05", "bg-01", "cl-01") for view in (0, 90)]
    for person in (*range(1, 7), 75, 76, 77):
        for take, (kind, view) in enumerate(walks):
            (folder := root / f"CASIA-B/{person:03}/{kind}").mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{view:03}.npy", gaitzoo.read_clip(draw_walk(person, 6, take)))
    for person in range(2):
        for take in range(8):
            folder = root / f"CASIA-A/p{person}/{take // 4 * 45:02}_{take % 4 + 1}"
            write_frames(folder, draw_walk(person, 6, take))


def _write_gait3d(root):
    raw = root / "Gait3D/2D_Silhouettes"
    for person in range(4):
        for take in range(2):
            write_frames(raw / f"{person:04}/camid{take}_videoid1/seq0", draw_walk(person, 3, take))
    shutil.copytree(raw, root / "Gait3D-pkl")
    probes = ["0002-camid0_videoid1-seq0", "0003-camid1_videoid1-seq0"]
    people = {"TRAIN_SET": ["0000", "0001"], "TEST_SET": ["0002", "0003"]}
    _write_json(root / "Gait3D.json", **people, PROBE_SET=probes)
    torch.save(tiny("deepgaitv2_p3d_gait3d").state_dict(), root / "DeepGaitV2-60000.pt")


def _write_json(path, **fields):
    path.write_text(json.dumps(fields))
