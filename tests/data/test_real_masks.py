"""Masks as segmenters, subtractors and editors leave them."""

import pickle

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gaitzoo import read_clip
from gaitzoo.data.listing import numeric_order
from gaitzoo.errors import ClipError
from tests.data.test_clip import CLEAN, MASKS, photographs
from tests.walkers import draw_walk, write_frames

BODY = MASKS > 0
ROWS = np.searchsorted([28, 60, 90], np.arange(120))[:, None]  # Head, torso, legs and feet.
RANDOM = np.random.default_rng(0)
every_alignment = pytest.mark.parametrize("alignment", ["clean", "exact"])


def with_shadow(level):
    shadow = cv2.ellipse(np.zeros_like(MASKS[0]), (70, 104), (60, 12), 0, 0, 360, level, -1)
    return np.maximum(MASKS, shadow)


@every_alignment
@given(
    labels=st.lists(st.integers(1, 40), min_size=4, max_size=4), step=st.sampled_from([1, 6, 1500])
)
def test_part_labels_are_all_walker(labels, step, alignment):
    parts = BODY * np.array(labels)[ROWS] * step
    assert torch.equal(read_clip(parts, alignment=alignment), CLEAN)


@pytest.mark.parametrize(
    "masks",
    [
        BODY * np.array([127, 255, 255, 255], np.uint8)[ROWS],
        BODY[..., None]
        * np.array([[40, 0, 0], [0, 255, 0], [0, 0, 90], [200, 9, 9]], np.uint8)[ROWS],
        (BODY * (1 + ROWS)).astype(np.float32),
        BODY / np.float32(255),
        with_shadow(127),
        with_shadow(50),
        np.stack([~BODY, BODY], 1).astype(np.float32),
        np.stack([BODY, ~BODY], 3),
        np.pad(MASKS, ((0, 0), (15, 9), (20, 20)), constant_values=255),
        np.pad(255 - MASKS, ((0, 0), (30, 30), (0, 0))),
        np.pad(
            np.stack([MASKS] * 3 + [np.full_like(MASKS, 255)], 3), ((0, 0), (9, 9), (9, 9), (0, 0))
        ),
    ],
    ids=[
        "a grey head",
        "coloured parts",
        "float labels",
        "0/1 over 255",
        "OpenCV's shadow",
        "another shadow",
        "background, foreground",
        "foreground, background",
        "a white margin",
        "letterboxed",
        "a transparent margin",
    ],
)
@every_alignment
def test_values_mean_the_same_on_every_route(masks, alignment, tmp_path):
    (tmp_path / "walk.pkl").write_bytes(pickle.dumps(masks))
    np.savez_compressed(tmp_path / "walk.npz", masks=masks)
    for source in (masks, list(masks), tmp_path / "walk.pkl", tmp_path / "walk.npz"):
        assert torch.equal(read_clip(source, alignment=alignment), CLEAN)


@pytest.mark.parametrize("density", [0.002, 0.05, 0.5, 1])
@pytest.mark.parametrize("masks", [MASKS, CLEAN.numpy()], ids=["raw", "aligned"])
def test_speckle_before_the_walker_enters_is_dropped(masks, density):
    speckle = (RANDOM.random((50, *masks.shape[1:])) < density) * RANDOM.choice([127, 255, 255])
    assert torch.equal(read_clip(np.concatenate([speckle.astype(np.uint8), masks])), CLEAN)


@pytest.mark.parametrize("density", [0.03, 0.1])
def test_salt_changes_little(density):
    salted = np.where(RANDOM.random(MASKS.shape) < density, 255, MASKS)
    assert (read_clip(salted).float() - CLEAN).abs().mean() < 6


@pytest.mark.parametrize("alignment", ["clean", "exact", "none"])
def test_photographs_of_a_model_s_size_are_refused_too(alignment, tmp_path):
    (tmp_path / "walk.pkl").write_bytes(pickle.dumps(grey := photographs((64, 64))[..., 0]))
    for source in (tmp_path / "walk.pkl", grey, grey / 255, grey // 2):
        with pytest.raises(ClipError, match="photographs"):
            read_clip(source, alignment=alignment)


def test_noise_to_try_a_model_with_passes():
    noise = torch.rand(5, 64, 64)
    assert torch.equal(read_clip(noise), (noise * 255).round().byte())


def test_energy_images_are_named():
    walk = np.concatenate([read_clip(draw_walk(person, 14)) for person in range(8)])
    for image in (energy := walk.mean(0).astype(np.uint8), cv2.blur(energy, (7, 7))):
        with pytest.raises(ClipError, match="gait energy images"):
            read_clip([image])


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tiff"])
def test_exif_rotation(suffix, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    for index, mask in enumerate(MASKS):
        Image.fromarray(np.rot90(mask)).save(
            tmp_path / f"{index}{suffix}", exif=exif, lossless=True
        )
    assert torch.equal(read_clip(tmp_path), CLEAN)


def scene(scale, present):
    """A walker 110 pixels tall, and a passer-by of another size who crosses in some frames."""
    walker = np.pad(draw_walk(0, 40, size=(150, 160)), ((0, 0), (250, 0), (700, 700)))
    size = round(150 * scale), round(160 * scale)
    other, both = draw_walk(2, 40, size=size), walker.copy()
    for step, time in enumerate(present):
        left = (1560 - size[1]) * step // len(present)
        both[time, -size[0] :, left : left + size[1]] |= other[time]
    return walker, both


@pytest.mark.parametrize("scale", [0.6, 1.6, 2.5])
def test_a_passer_by_never_replaces_the_walker(scale):
    with pytest.raises(ClipError, match="one walker alone"):
        read_clip(scene(scale, range(40))[1])
    walker, both = scene(scale, range(24, 36))
    alone = {frame.numpy().tobytes() for frame in read_clip(walker)}
    kept = [frame.numpy().tobytes() in alone for frame in read_clip(both)]
    assert len(kept) >= 24
    assert all(kept)


def test_a_small_shape_that_never_moves_is_background():
    walker, both = scene(1, [])
    both[:, 20:68, 20:92] = draw_walk(2, 1, size=(48, 72))[0]
    assert torch.equal(read_clip(both), read_clip(walker))


@pytest.mark.parametrize(
    "names",
    [
        [f"{round(0.04 * step, 2)}.png" for step in range(60)],
        [f"t{0.04 * step:g}s.png" for step in range(60)],
        [f"cam2_{round(0.125 * step, 3)}.png".replace(".", ",", 1) for step in range(30)],
        [f"1.{step}.png" for step in range(30)],
        [f"2024.01.5-{step}.png" for step in range(30)],
    ],
    ids=["seconds", "whole seconds bare", "decimal comma", "counter", "date"],
)
def test_times_and_counters_sort(names):
    assert numeric_order(reversed(names)) == names


def test_files_that_are_no_clip_name_their_cause(tmp_path):
    np.savez(tmp_path / "two.npz", masks=MASKS, poses=MASKS)
    (tmp_path / "walk.zip").touch()
    first, *rest = map(Image.fromarray, MASKS)
    first.save(
        write_frames(tmp_path / "mixed", MASKS) / "005.png", save_all=True, append_images=rest
    )
    for name, cause in [
        ("two.npz", "2 arrays .masks, poses"),
        ("walk.zip", "unpack"),
        ("mixed", "animation"),
    ]:
        with pytest.raises(ClipError, match=cause):
            read_clip(tmp_path / name)
