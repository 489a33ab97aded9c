import json
import shutil

import numpy as np
import pytest
import torch

import gaitzoo
from gaitzoo.data import GaitDataset
from gaitzoo.errors import DatasetError
from gaitzoo.evaluation import retrieval
from gaitzoo.inference import embedding
from tests.helpers import clips, tiny, torchrun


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

    def record(model, batch, *_):
        seen.extend(map(len, batch))
        return torch.rand(len(batch), *model.embedding_shape)

    monkeypatch.setattr(embedding, "_run", record)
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
