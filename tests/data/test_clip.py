"""Masks as people really save them."""

import os
import pickle

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gaitzoo import read_clip
from gaitzoo.data import sources
from gaitzoo.errors import ClipError
from tests.helpers import GOLDEN
from tests.walkers import draw_walk, write_frames

MASKS = draw_walk(frames=12)
CLEAN = read_clip(MASKS)
PRETREATMENT = np.load(GOLDEN / "pretreatment.npz")


def palette(mask, colours):
    image = Image.fromarray(mask // 255).convert("P")
    image.putpalette(colours)
    return image


def colour(mask, walker, background):
    return Image.fromarray(np.where(mask[..., None], walker, background).astype(np.uint8))


def photographs(size=(120, 160)):
    blotches = np.random.default_rng(0).integers(0, 256, (4, 12, 16, 3), np.uint8)
    return np.stack([cv2.resize(each, size[::-1]) for each in blotches])


ENCODINGS = {
    "0/255": Image.fromarray,
    "0/1": lambda mask: Image.fromarray(mask // 255),
    "label 15": lambda mask: Image.fromarray(mask // 17),
    "1-bit": lambda mask: Image.fromarray(mask > 0),
    "16-bit": lambda mask: Image.fromarray(mask.astype(np.uint16) * 257),
    "16-bit 0/1": lambda mask: Image.fromarray(mask.astype(np.uint16) // 255),
    "palette": lambda mask: palette(mask, [0, 0, 0, 128, 0, 0]),
    "palette on white": lambda mask: palette(mask, [255, 255, 255, 0, 0, 128]),
    "RGB": lambda mask: colour(mask, [255] * 3, [0] * 3),
    "viridis": lambda mask: colour(mask, [253, 231, 37], [68, 1, 84]),
    "opaque RGBA": lambda mask: colour(mask, [255] * 4, [0, 0, 0, 255]),
    "alpha only": lambda mask: colour(mask, [0, 0, 0, 255], [0] * 4),
    "grey and alpha": lambda mask: colour(mask, [0, 255], [0, 0]),
    "dark on light": lambda mask: Image.fromarray(255 - mask),
    "dark on grey": lambda mask: Image.fromarray(np.where(mask, 20, 200).astype(np.uint8)),
}


@pytest.mark.parametrize("case", [key[4:] for key in PRETREATMENT if key.startswith("raw/")])
@pytest.mark.parametrize(("alignment", "prefix"), [("exact", "out"), ("area", "out_area")])
def test_benchmark_alignments_match_golden(case, alignment, prefix):
    raw = PRETREATMENT[f"raw/{case}"][None]
    if f"{prefix}/{case}" in PRETREATMENT:
        difference = (
            read_clip(raw, alignment=alignment)[0].numpy().astype(int)
            - PRETREATMENT[f"{prefix}/{case}"]
        )
        assert np.abs(difference).max() <= 1
    elif case == "zero_one_mask":  # OpenGait drops it as too faint.
        assert torch.equal(
            read_clip(raw, alignment=alignment), read_clip(raw * 255, alignment=alignment)
        )
    elif alignment == "exact":
        with pytest.raises(ClipError, match="no frame shows a walker"):
            read_clip(raw, alignment=alignment)
    else:
        pytest.skip("no golden output for this variant")


def test_clean_masks_align_exactly_as_published():
    assert CLEAN.shape == (12, 64, 64)
    assert torch.equal(CLEAN, read_clip(MASKS, alignment="exact"))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_clip(encoding, tmp_path):
    for index, mask in enumerate(MASKS):
        ENCODINGS[encoding](mask).save(tmp_path / f"{index}.png")
    assert torch.equal(read_clip(tmp_path), CLEAN)


@pytest.mark.parametrize("encoding", ["0/255", "dark on light", "viridis"])
def test_jpeg_gives_nearly_the_same_clip(encoding, tmp_path):
    for index, mask in enumerate(MASKS):
        ENCODINGS[encoding](mask).save(tmp_path / f"{index}.jpg", quality=60)
    assert (read_clip(tmp_path).float() - CLEAN).abs().mean() < 2


@pytest.mark.parametrize("masks", [MASKS, CLEAN.numpy() // 128 * 255], ids=["raw", "aligned"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda masks: masks > 0,
        lambda masks: masks // 255,
        lambda masks: masks.astype(np.int64) // 255,
        lambda masks: masks / 255,
        lambda masks: masks.astype(np.float32),
        lambda masks: 255 - masks,
        lambda masks: torch.from_numpy(masks).bfloat16()[:, None] / 255,
        lambda masks: masks[..., None].repeat(3, -1),
        lambda masks: np.asfortranarray(masks),
        lambda masks: [Image.fromarray(mask) for mask in masks],
        lambda masks: list(torch.from_numpy(masks)),
    ],
)
def test_arrays_of_any_type_and_range(masks, convert):
    assert torch.equal(read_clip(convert(masks)), read_clip(masks))


@pytest.mark.parametrize("suffix", [".gif", ".tiff", ".png", ".webp"])
def test_multi_frame_images(suffix, tmp_path):
    first, *rest = map(Image.fromarray, MASKS)
    first.save(tmp_path / f"walk{suffix}", save_all=True, append_images=rest, lossless=True)
    assert torch.equal(read_clip(tmp_path / f"walk{suffix}"), CLEAN)
    assert torch.equal(read_clip(tmp_path), CLEAN)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_packed_files(protocol, tmp_path):
    (tmp_path / "090.pkl").write_bytes(pickle.dumps(CLEAN.numpy(), protocol))
    assert torch.equal(read_clip(tmp_path), CLEAN)
    np.save(tmp_path / "raw.npy", MASKS)
    assert torch.equal(read_clip(tmp_path / "raw.npy"), CLEAN)


def test_a_pickle_cannot_run_code(tmp_path):
    class Makes:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content in (Makes(), np.array([Makes()])):
        (tmp_path / "clip.pkl").write_bytes(pickle.dumps(content))
        with pytest.raises(ClipError, match=r"clip\.pkl.*not a plain array"):
            read_clip(tmp_path / "clip.pkl")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "name", ["{}.png", "f{}.PNG", "cam2_frame{}.Png", "walk ({}).bmp", "a-{}.png"]
)
def test_numeric_order_any_case_and_clutter(name, tmp_path):
    folder = tmp_path / "Gänge 步态" / "one more level"
    folder.mkdir(parents=True)
    for index, mask in enumerate(MASKS):
        Image.fromarray(mask).save(folder / name.format(index))
    for clutter in ("Thumbs.db", ".DS_Store", "._001.png", "notes 1.txt"):
        (folder / clutter).write_bytes(b"\0clutter")
    for picture in ("gei.png", "007_GEI.png", "preview.png"):
        Image.fromarray(MASKS[3]).save(folder / picture)
    assert torch.equal(read_clip(folder), CLEAN)
    assert torch.equal(read_clip(str(folder.parent)), CLEAN)


@pytest.mark.parametrize("kept", [0, 0.3, 0.7])
def test_damaged_files_are_named(kept, tmp_path):
    frame = write_frames(tmp_path / "walk", MASKS) / "004.png"
    np.save(tmp_path / "walk.npy", MASKS)
    (tmp_path / "walk.pkl").write_bytes(pickle.dumps(MASKS))
    for path in (frame, tmp_path / "walk.npy", tmp_path / "walk.pkl"):
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
        with pytest.raises(ClipError, match=f"{path.name} is empty, cut off"):
            read_clip(frame.parent if path == frame else path)


@given(
    row=st.integers(0, 110),
    column=st.one_of(st.integers(0, 8), st.integers(135, 150)),
    side=st.integers(1, 10),
)
def test_a_blob_beside_the_walker_changes_nothing(row, column, side):
    masks = MASKS.copy()
    masks[:, row : row + side, column : column + side] = 255
    assert torch.equal(read_clip(masks), CLEAN)


def test_specks_just_above_and_below_change_nothing():
    masks = MASKS.copy()
    masks[:, 2:4, 60:62] = masks[:, -1, 70] = 255
    assert torch.equal(read_clip(masks), CLEAN)
    assert not torch.equal(read_clip(masks, alignment="exact"), CLEAN)


def test_a_frame_of_only_a_speck_is_blank():
    speck = np.zeros_like(MASKS[0])
    speck[5:12, 5:12] = 255
    large = np.insert(
        MASKS.repeat(2, 1).repeat(2, 2), 0, np.pad(speck, ((0, 120), (0, 160))), axis=0
    )
    assert torch.equal(read_clip(large), read_clip(large[1:]))


def test_a_second_walker_is_never_guessed_at(caplog):
    both = MASKS | np.roll(MASKS, 70, axis=2)
    assert torch.equal(read_clip(np.concatenate([MASKS, both[:3]])), CLEAN)
    assert "dropped 3 frame(s): several large shapes" in caplog.text
    with pytest.raises(ClipError, match="one walker alone"):
        read_clip(both)


@pytest.mark.parametrize("gap", [slice(24, 27), slice(45, 60)], ids=["neck", "waist"])
def test_a_broken_body_is_kept_whole(gap):
    masks = MASKS.copy()
    masks[:, gap] = 0
    assert torch.equal(read_clip(masks), read_clip(masks, alignment="exact"))


@pytest.mark.parametrize("masks", [MASKS, CLEAN.numpy()], ids=["raw", "aligned"])
def test_blank_frames_are_dropped_and_counted(masks, caplog):
    assert torch.equal(read_clip(np.insert(masks, [0, 5], 0, axis=0)), CLEAN)
    assert "dropped 2 frame(s): blank" in caplog.text
    for level in (0, 255):
        with pytest.raises(ClipError, match="no frame shows a walker"):
            read_clip(np.full_like(masks, level))


@pytest.mark.parametrize("size", [(120, 160), (64, 44)])
def test_photographs_point_to_segmentation(size, tmp_path):
    for source in (photographs(size), write_frames(tmp_path, photographs(size)[..., 0])):
        with pytest.raises(ClipError, match="segment the walker"):
            read_clip(source)


def test_a_person_cut_out_in_colour_is_a_photograph_too():
    with pytest.raises(ClipError, match="segment the walker"):
        read_clip(photographs()[..., :1] // np.uint8([1, 2, 3]) * (MASKS[:4, ..., None] > 0))


def test_aligned_clips_of_other_sizes_come_to_the_trained_size():
    assert torch.equal(read_clip(CLEAN), CLEAN)
    assert torch.equal(read_clip(CLEAN[..., 10:54])[..., 10:54], CLEAN[..., 10:54])
    large = CLEAN[..., 10:54].repeat_interleave(2, 1).repeat_interleave(2, 2)
    assert (read_clip(large).float() - CLEAN).abs().mean() < 5


def test_a_small_walker_in_a_model_sized_frame_is_still_aligned():
    masks = draw_walk(size=(64, 64))
    assert not masks[:, -3:].any()
    assert read_clip(masks)[:, [0, -1]].amax(2).all()


def test_wrong_places_say_what_was_found(tmp_path):
    (tmp_path / "notes.txt").touch()
    (tmp_path / "walk.mp4").touch()
    for source, message in [
        (tmp_path, r"expected mask images.*found notes\.txt"),
        (tmp_path / "absent", "no such file"),
        (tmp_path / "walk.mp4", "video"),
    ]:
        with pytest.raises(ClipError, match=message):
            read_clip(source)
    for take in ("a", "b"):
        write_frames(tmp_path / take, MASKS[:2])
    with pytest.raises(ClipError, match=r"expected one clip, found 2 \(a, b\)"):
        read_clip(tmp_path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (MASKS[0], r"\[T, H, W\]"),
        (MASKS[0, ..., None].repeat(3, -1), "first axis is time"),
        (MASKS[:0], "1 to 100,000 frames"),
        (MASKS - 128.0, "threshold logits"),
        (MASKS * np.nan, "NaN"),
        ([["a"]], "frames of numbers"),
        (None, "got NoneType"),
    ],
)
def test_bad_arrays(source, message):
    with pytest.raises(ClipError, match=message):
        read_clip(source)


def test_limits(tmp_path):
    wide = np.pad(MASKS[:1], ((0, 0), (0, 0), (0, sources.MAX_SIDE - 160)))
    assert read_clip(write_frames(tmp_path / "under", wide)).shape == (1, 64, 64)
    with pytest.raises(ClipError, match="at most 8192"):
        read_clip(write_frames(tmp_path / "over", np.pad(wide, ((0, 0), (0, 0), (0, 1)))))
    with pytest.raises(ClipError, match="100,001"):
        read_clip(np.broadcast_to(MASKS[0], (sources.MAX_FRAMES + 1, 120, 160)))
