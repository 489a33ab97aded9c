import json
import sys

import onnx
import pytest

import gaitzoo
from gaitzoo.errors import ClipError, ExportError, GalleryError, MissingExtraError
from gaitzoo.layers import Block
from tests.helpers import ROOT, assert_near, clips, tiny

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["deepgaitv2_p3d_gait3d", "gat_nano"])
def test_int8_files_record_their_input_and_work_in_embed_and_evaluate(name, people, tmp_path):
    model, path = tiny(name), tmp_path / "int8.onnx"
    gaitzoo.export_onnx(model, path, calibration=clips(4, 12))
    graph, exported = onnx.load(path), gaitzoo.load_onnx(path)
    assert any(tensor.data_type == onnx.TensorProto.INT8 for tensor in graph.graph.initializer)
    facts = json.loads({item.key: item.value for item in graph.metadata_props}["gaitzoo"])
    assert (facts["input_size"], facts["input_range"]) == (list(model.input_size), [0, 1])
    assert str(ROOT).encode() not in path.read_bytes()
    walks = clips(2, 75, seed=9)
    assert_near(gaitzoo.embed(exported, walks), model(walks), 0.15)
    assert gaitzoo.evaluate(exported, people).scores["all"]["mAP"] > 30


def test_a_gallery_opens_with_its_model_s_float32_export_only(people, tmp_path):
    gallery = gaitzoo.Gallery(model := tiny("gaitbase_gait3d"))
    gallery.add("p0", people / "p0/walk0")
    gallery.save(tmp_path / "g")
    gaitzoo.export_onnx(model, tmp_path / "float.onnx")
    gaitzoo.export_onnx(model, tmp_path / "int8.onnx", calibration=clips())
    exported = gaitzoo.load_onnx(tmp_path / "float.onnx")
    assert (
        gaitzoo.Gallery.load(tmp_path / "g", exported).verify(people / "p0/walk0", "p0").distance
        < 1e-4
    )
    with pytest.raises(GalleryError, match="other weights"):
        gaitzoo.Gallery.load(tmp_path / "g", gaitzoo.load_onnx(tmp_path / "int8.onnx"))
    with pytest.raises(ClipError, match="at most 2,048 frames"):
        gaitzoo.embed(exported, clips(1, 1)[0].expand(2049, -1, -1))


class DependsOnLength(Block):
    def forward(self, x, mask=None):
        return x if x.shape[1] > 4 else 2 * x


def test_an_inexact_export_is_refused_and_nothing_is_lost(tmp_path):
    model, path = tiny("gaitbase_gait3d"), tmp_path / "model.onnx"
    model.stages.append(DependsOnLength())
    path.write_bytes(b"an earlier export")
    with pytest.raises(ExportError, match=r"off by .* on 1 clip"):
        gaitzoo.export_onnx(model, path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"an earlier export"]
    with pytest.raises(ExportError, match=r"cannot use .*model\.onnx"):
        gaitzoo.load_onnx(path)


def test_a_missing_extra_names_its_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(MissingExtraError, match=r'export extra: run pip install "onnx>='):
        gaitzoo.export_onnx(tiny(), tmp_path / "model.onnx")
