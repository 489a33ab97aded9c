"""``in_chans``, ``img_size`` and ``features_only``."""

import numpy as np
import pytest
import torch

import gaitzoo
from gaitzoo.data import Augment, GaitDataset
from gaitzoo.errors import ClipError, WeightsError
from tests.helpers import FAMILIES, assert_near, clips, tiny, tiny_options
from tests.walkers import draw_walk

VISUAL = [name for name in FAMILIES if not name.startswith("sillang")]


def maps(person=0, frames=7, take=0):
    masks = draw_walk(person, frames, take)
    return np.stack([masks, np.roll(masks, 2, 2) // 2], -1)


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_any_input_embeds_pads_and_reloads(name, language_model, tmp_path):
    channels = 2 if name in VISUAL else 1
    model = tiny(name, language_model, in_chans=channels, img_size=(128, 88))
    walk = maps() if channels == 2 else draw_walk(0, 7)
    clip = gaitzoo.read_clip(walk, size=(128, 128), channels=channels)[None]
    expected = model(clip)
    assert_near(gaitzoo.embed(model, [walk]), expected, 1e-4)
    assert_near(model(torch.cat([clip, clip], 1), [7]), expected, 1e-4)
    reloaded = gaitzoo.create_model(gaitzoo.save_model(model, tmp_path))
    assert reloaded(clip).equal(expected)


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_weights_adapt_to_another_input_and_say_so(name, language_model, tmp_path, caplog):
    model, x = tiny(name, language_model), clips(1, 6)
    gaitzoo.save_model(model, tmp_path, trained_on="gait3d", scores={"Rank-1": 50})
    larger = gaitzoo.create_model(tmp_path, img_size=(128, 96))
    assert larger(x.repeat_interleave(2, 2).repeat_interleave(2, 3)).shape == model(x).shape
    assert "128x96" in caplog.text
    assert (larger.provenance.trained_on, larger.provenance.scores) == (None, {})
    same = gaitzoo.create_model(tmp_path, img_size=model.input_size, in_chans=1)
    assert same.provenance.scores == {"Rank-1": 50}
    if name in VISUAL:
        three = gaitzoo.create_model(tmp_path, in_chans=3)
        assert_near(three(x[..., None].expand(-1, -1, -1, -1, 3)), model(x), 1e-4)
        assert "shared out" in caplog.text


def test_nothing_else_adapts(tmp_path):
    gaitzoo.save_model(tiny(), tmp_path)
    with pytest.raises(WeightsError, match="wrong shape"):
        gaitzoo.create_model(tmp_path, in_chans=2, width=24)


def test_wrong_inputs_are_named(language_model):
    with pytest.raises(ValueError, match=r"expected maps \[B, T, 64, W, 2\]"):
        tiny(in_chans=2)(clips())
    with pytest.raises(ClipError, match="2 channels"):
        gaitzoo.embed(tiny(in_chans=2), [draw_walk()])
    with pytest.raises(ValueError, match="multiple of 64"):
        tiny(img_size=(100, 48))
    with pytest.raises(ValueError, match="multiple of the patch"):
        gaitzoo.create_model("gat_nano", img_size=(128, 88))
    with pytest.raises(ValueError, match="one channel"):
        tiny("sillang_p3d_gait3d", language_model, in_chans=2)


def test_channels_are_augmented_together():
    x, augment = clips(3, 4), Augment(1, 0.5, 1, 1, width=44)
    both = augment(torch.stack([x, x.flip(1)], -1), [1, 2, 3])
    assert both[..., 0].equal(augment(x, [1, 2, 3]))
    assert both[..., 1].equal(both[..., 0].flip(1))


@pytest.mark.slow
def test_maps_go_from_a_folder_to_a_gallery_and_a_file(tmp_path):
    for person in range(3):
        (tmp_path / f"raw/p{person}").mkdir(parents=True)
        for take in range(2):
            np.save(tmp_path / f"raw/p{person}/{take}.npy", maps(person, take=take))
    gaitzoo.data.prepare(
        tmp_path / "raw", tmp_path / "data", size=(128, 128), channels=2, workers=1
    )
    assert GaitDataset(tmp_path / "data", size=(128, 128), channels=2)[0][0].shape == (
        7,
        128,
        128,
        2,
    )
    options = tiny_options("gaitbase_gait3d") | {"in_chans": 2, "img_size": (128, 88)}
    model = gaitzoo.train(
        "gaitbase_gait3d", tmp_path / "data", tmp_path / "run", options=options, steps=2, frames=3
    )
    gallery = gaitzoo.Gallery(model)
    gallery.add("one", maps(1))
    gallery.add("two", maps(2))
    gallery.save(tmp_path / "gallery")
    gaitzoo.export_onnx(model, tmp_path / "model.onnx")
    gallery = gaitzoo.Gallery.load(tmp_path / "gallery", gaitzoo.load_onnx(tmp_path / "model.onnx"))
    assert gallery.identify(maps(2)).ranking[0].person == "two"
    stream = gaitzoo.Embedder(model).stream()
    for frame in maps(frames=20):
        stream.push(frame)
    assert_near(stream.embedding(), gaitzoo.embed(model, [maps(frames=20)])[0], 1e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_features_only_gives_the_stages_and_describes_them(name, language_model, tmp_path):
    model, x = tiny(name, language_model), clips(2, 6)
    gaitzoo.save_model(model, tmp_path)
    cut = gaitzoo.create_model(tmp_path, features_only=True, out_indices=(0, 2))
    outputs, info = cut(x), cut.feature_info
    for output, expected in zip(
        outputs, model.forward_intermediates(x, None, (0, 2))[1], strict=True
    ):
        assert output.equal(expected)
    assert info.channels() == [output.shape[-1] for output in outputs]
    assert info.reduction() == [round(64 / output.shape[2]) for output in outputs]
    assert info.get("temporal_stride") == [6 // output.shape[1] for output in outputs]
    outputs[-1].square().sum().backward()
    assert all(parameter.grad is not None for parameter in cut.parameters())


def test_bad_indices_are_named():
    with pytest.raises(ValueError, match="from 0 to 5"):
        gaitzoo.create_model("gat_nano", features_only=True, out_indices=(9,))
    with pytest.raises(ValueError, match="goes with features_only"):
        gaitzoo.create_model("gat_nano", out_indices=(1,))
