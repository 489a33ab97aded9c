import itertools
import json
import shutil

import numpy as np
import pytest
import torch

import gaitzoo
from gaitzoo.data import GaitDataset, prepare
from gaitzoo.errors import DatasetError
from gaitzoo.evaluation import retrieval
from gaitzoo.runtime.engine import Engine
from tests.helpers import clips, tiny, torchrun
from tests.walkers import draw_walk, write_frames


def test_evaluate_is_embed_distance_and_retrieval(people):
    model = tiny()
    gallery, probes = (sorted(people.glob(f"*/walk{takes}")) for takes in ("0", "[12]"))
    distances = gaitzoo.distance(gaitzoo.embed(model, probes), gaitzoo.embed(model, gallery))
    expected = retrieval(
        distances, *([path.parent.name for path in side] for side in (probes, gallery))
    )
    scores = gaitzoo.evaluate(model, people, gallery="*0").scores["all"]
    assert [scores["Rank-1"], scores["mAP"]] == pytest.approx(
        [100 * expected.rank1, 100 * expected.map]
    )


def test_the_720_frame_limit_belongs_to_the_protocols(tmp_path, monkeypatch):
    for name, frames in [("00/000", 2), ("01/015", 730)]:
        (tmp_path / "00002" / name).parent.mkdir(parents=True)
        np.save(tmp_path / "00002" / f"{name}.npy", clips(1, 1)[0].expand(frames, -1, -1))
    seen = []

    def record(engine, batch):
        seen.extend(map(len, batch))
        return torch.rand(len(batch), 2, 3)

    monkeypatch.setattr(Engine, "run", record)
    for protocol, longest in [("oumvlp", 720), (None, 730)]:
        gaitzoo.evaluate(tiny(), tmp_path, protocol=protocol)
        assert max(seen) == longest


def test_listed_sequences_that_are_absent_are_named_first(tmp_path):
    (tmp_path / "a/cam").mkdir(parents=True)
    for sequence in ("seq0", "seq1"):
        np.save(tmp_path / f"a/cam/{sequence}.npy", clips(1)[0])
    split = {"TRAIN_SET": [], "TEST_SET": ["a"], "PROBE_SET": ["a-cam-seq0", "a-cam-seq7"]}
    (tmp_path / "partition.json").write_text(json.dumps(split))
    with pytest.raises(DatasetError, match="a-cam-seq7"):
        gaitzoo.evaluate(None, tmp_path, protocol="gait3d")
    assert (
        gaitzoo.evaluate(tiny(), tmp_path, protocol="gait3d", allow_missing=True).scores["all"][
            "Rank-1"
        ]
        == 100
    )
    with pytest.raises(DatasetError, match="<type>/<view>"):
        gaitzoo.evaluate(tiny(), GaitDataset(tmp_path / "a"), protocol="casiab")


@pytest.mark.slow
def test_two_ranks_give_one_process_s_report(people, tmp_path):
    model, data = tiny(), shutil.copytree(people, tmp_path / "data")
    (data / "p2/cut.npy").touch()
    gaitzoo.save_model(model, tmp_path / "model")
    done = torchrun(
        "-m",
        "gaitzoo",
        "evaluate",
        tmp_path / "model",
        "--data",
        data,
        "--device",
        "cpu",
        "--json",
        tmp_path / "report.json",
    )
    report, expected = (
        json.loads((tmp_path / "report.json").read_text()),
        gaitzoo.evaluate(model, data),
    )
    assert (report["scores"], report["notes"]) == (expected.scores, expected.notes)
    assert "cut.npy" in report["notes"][0]
    assert done.stdout.count("Rank-10") == 1


@pytest.fixture(scope="module")
def trained(people, tmp_path_factory):
    """A model folder that saw p0, p1 and p2."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "split.json").write_text('{"TRAIN_SET": ["p0", "p1", "p2"], "TEST_SET": []}')
    gaitzoo.train(
        tiny(), people, folder / "run", partition=folder / "split.json", steps=1, frames=2
    )
    return folder / "run"


def test_training_people_are_left_out_wherever_their_walks_have_gone(trained, people, tmp_path):
    model = gaitzoo.create_model(trained)
    expected = gaitzoo.evaluate(model, GaitDataset(people).select(["p3", "p4", "p5"]))
    moved = shutil.copytree(people, tmp_path / "moved")
    (moved / "p0").rename(moved / "renamed")
    write_frames(moved / "p1/new walk", draw_walk(1, 8, take=7))
    prepare(moved, tmp_path / "prepared", workers=1)
    for data in (people, moved, tmp_path / "prepared"):
        report = gaitzoo.evaluate(model, data)
        assert (report.scores, report.people, report.walks) == (expected.scores, 3, 9)
        assert "left out 3 people whom the model was trained on" in report.notes[0]
    assert gaitzoo.evaluate(model, people, include_training_people=True).people == 6
    with pytest.raises(DatasetError, match=r"nobody is left.*--include-training-people"):
        gaitzoo.evaluate(model, GaitDataset(people).select(["p0", "p1"]))
    assert not any(b"p0" in (trained / name).read_bytes() for name in ("config.json", "README.md"))


def test_namesakes_are_somebody_else_and_ancestors_count(trained, people, tmp_path):
    for person, take in itertools.product(range(3), range(2)):
        write_frames(tmp_path / f"others/p{person}/{take}", draw_walk(10 + person, 8, take))
    assert gaitzoo.evaluate(gaitzoo.create_model(trained), tmp_path / "others").people == 3
    child = gaitzoo.train(trained, tmp_path / "others", tmp_path / "child", steps=1, frames=2)
    assert gaitzoo.evaluate(child, people).people == 3
    with pytest.raises(DatasetError, match=r"to the 3 who .* was not trained on"):
        gaitzoo.train(trained, people, tmp_path / "again", validation_people=4)


@pytest.mark.parametrize("lists", [("PROBE_SET",), ("GALLERY_SET",), ("PROBE_SET", "GALLERY_SET")])
def test_a_partition_s_lists_are_the_split(lists, people, tmp_path):
    model, names = tiny(), [f"p{person}" for person in range(6)]
    takes = {"PROBE_SET": "walk0", "GALLERY_SET": "walk1"}
    split = {key: [f"{name}-{takes[key]}" for name in names] for key in lists}
    (path := tmp_path / "split.json").write_text(
        json.dumps({"TRAIN_SET": [], "TEST_SET": names, **split})
    )
    patterns = {{"PROBE_SET": "probes", "GALLERY_SET": "gallery"}[key]: takes[key] for key in lists}
    listed = gaitzoo.evaluate(model, people, partition=path)
    assert listed.scores == gaitzoo.evaluate(model, people, **patterns).scores
    assert listed.walks == (12 if len(lists) == 2 else 18)


def test_part_of_a_benchmark_is_not_called_the_benchmark(tmp_path):
    def tree(name, numbers, views):
        for number, take, view in itertools.product(numbers, ("nm-01", "nm-05"), views):
            (folder := tmp_path / name / f"{number:03}" / take).mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{view}.npy", clips(1, 2, seed=number)[0])
        return tmp_path / name

    report = gaitzoo.evaluate(tiny(), tree("few", (75, 76), ("000", "090")), protocol="casiab")
    assert "casiab, partial" in report.rows()[0]
    assert "8 walks of 2 people. This is not the casiab benchmark" in report.summary()
    assert report.partial == "2 of 50 people"
    for data, cause in [
        (tree("one", (75, 76), ("090",)), "compares different views, and the data has only 090"),
        (tree("first", (1, 2), ("000", "090")), "no test people by casiab's split"),
    ]:
        with pytest.raises(DatasetError, match=cause):
            gaitzoo.evaluate(tiny(), data, protocol="casiab")
