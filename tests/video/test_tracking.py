import itertools
import tracemalloc

import numpy as np
import pytest

import gaitzoo
from gaitzoo.errors import ClipError, VideoError
from gaitzoo.inference.naming import name_tracks
from gaitzoo.video import tracks
from tests.helpers import assert_near, tiny
from tests.video.scenes import BLUE, GREEN, RED, Actor, film, who

RIGHT, LEFT = [(0, 40), (99, 360)], [(0, 360), (99, 40)]


def find(images, masks=None):
    """By background subtraction, or by a segmenter that is given the true masks."""
    if masks is None:
        return list(tracks(images, fixed_camera=True))
    return list(
        tracks(images, segmenter=lambda frames: (masks[:, t] for t, _ in enumerate(frames)))
    )


def test_one_walker_gives_their_masks_boxes_and_embedding():
    images, masks = film([Actor(0, [(0, -20), (99, 420)])])
    (track,) = find(images)
    assert set(who(track, masks)) == {0}
    cut = masks[0][..., [0, -1]].any((1, 2))
    assert cut[track.frames - 1].any()
    assert not cut[track.frames[track.good] - 1].any()
    assert track.good.sum() > 70
    rows, columns = masks[0, track.frames[40] - 1].nonzero()
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert track.boxes[40] == pytest.approx(expected, abs=2)
    assert track.times[40] == pytest.approx((track.frames[40] - 1) / 25)
    model = gaitzoo.create_model("gat_nano.synth")
    (track,) = find(images, masks)
    truth = gaitzoo.embed(model, masks[0, track.frames[track.good] - 1])
    assert_near(gaitzoo.embed(model, track), truth, 0.1)


@pytest.mark.parametrize("given", [False, True], ids=["subtracted", "segmented"])
@pytest.mark.parametrize("turning", [False, True], ids=["crossing", "turning back"])
@pytest.mark.parametrize("colour", [BLUE, RED], ids=["unlike", "alike"])
def test_no_track_passes_from_one_person_to_another(given, turning, colour):
    paths = (
        [[(0, x), (45, 200), (55, 200), (99, x)] for x in (40, 360)] if turning else (RIGHT, LEFT)
    )
    images, masks = film([Actor(0, paths[0]), Actor(1, paths[1], colour, top=42)])
    found = [set(who(track, masks)) for track in find(images, masks if given else None)]
    assert all(len(actors) <= 1 for actors in found)
    assert set().union(*found) == {0, 1}
    if colour == BLUE and not turning:
        assert len(found) == 2


def test_two_who_enter_as_one_shape_are_never_embedded_as_one():
    paths = [[(0, 40), (40, 150), (99, 240)], [(0, 58), (40, 168), (99, 370)]]
    images, masks = film([Actor(0, paths[0]), Actor(1, paths[1], GREEN)])
    found = [set(who(track, masks)) for track in find(images) if not track.too_short]
    assert sorted(map(list, found)) == [[0], [1]]


def test_two_who_meet_and_walk_on_together_are_never_embedded_as_one():
    paths = [[(0, 25), (45, 150), (179, 350)], [(0, 110), (45, 168), (179, 368)]]
    images, _ = film([Actor(0, paths[0]), Actor(1, paths[1], GREEN, top=46)], 180)
    found = find(images)
    assert len(found) >= 2
    assert all(track.frames[track.good].max(initial=0) < 50 for track in found)


def test_standing_and_hidden_frames_stay_out():
    path = [(0, 40), (40, 150), (70, 150), (139, 380)]
    bench = slice(105, 180), slice(240, 300)
    images, _ = film([Actor(0, path, still=range(40, 71))], 140, bench)
    (track,) = find(images)
    good = set(track.frames[track.good] - 1)
    assert not good & {*range(48, 68), *range(103, 109)}
    assert good >= {*range(5, 35), *range(122, 130)}


def test_less_than_a_stride_is_never_guessed():
    (track,) = find(film([Actor(0, [(40, 100), (58, 160)])])[0])
    gallery = gaitzoo.Gallery(tiny())
    gallery.add("one", film([Actor(0, RIGHT)], 10)[1][0])
    assert gallery.identify(track) == gaitzoo.inference.Identification(None, (), "too short")
    assert gallery.verify(track, "one").accepted is None
    with pytest.raises(ClipError, match="less than a stride"):
        gallery.add("two", track)


def test_somebody_who_stood_there_at_the_start_leaves_no_ghost():
    actor = Actor(0, [(0, 100), (70, 100), (139, 360)], still=range(71))
    images, masks = film([actor], 140)
    assert [set(who(track, masks)) for track in find(images) if not track.too_short] == [{0}]


def test_a_change_of_exposure_is_nobody_and_a_moving_camera_is_named():
    images, _ = film([], 120)
    assert (
        find((images * np.where(np.arange(120) < 90, 1, 0.7)[:, None, None, None]).astype("u1"))
        == []
    )
    with pytest.raises(VideoError, match="no fixed camera"):
        find(np.random.default_rng(0).integers(256, size=(20, 90, 120, 3), dtype=np.uint8))


def test_names_come_while_people_are_in_view():
    actors = [Actor(0, RIGHT), Actor(1, LEFT, BLUE)]
    gallery = gaitzoo.Gallery(gaitzoo.create_model("gat_nano.synth"))
    for actor in actors:
        gallery.add(str(actor.who), actor.masks(100)[60:])
    namings = list(name_tracks(gallery, film(actors)[0], live=True, fixed_camera=True))
    assert not namings[0].final
    assert namings[0].end < 1.5
    labels = {(naming.track, naming.label) for naming in namings}
    assert sorted(label for _, label in labels) == ["0?", "1?"]


def test_memory_does_not_grow_with_the_footage(monkeypatch):
    monkeypatch.setattr("gaitzoo.video.tracker.LONGEST_TRACK", 2)
    images, masks = film([Actor(0, [(0, 100), (14, 130), (28, 100)])], 28)
    endless = tracks(
        itertools.cycle(images),
        segmenter=lambda frames: (masks[:, t % 28] for t, _ in enumerate(frames)),
    )
    tracemalloc.start()
    held = [
        (track.id, tracemalloc.get_traced_memory()[0]) for track in itertools.islice(endless, 6)
    ]
    tracemalloc.stop()
    assert {number for number, _ in held} == {1}
    assert held[-1][1] < 1.2 * held[1][1]


def test_a_segmenter_that_breaks_the_contract_is_named():
    images = film([], 3)[0]
    with pytest.raises(VideoError, match="for every frame"):
        list(tracks(images, segmenter=lambda frames: [[] for _ in frames][1:]))
    with pytest.raises(VideoError, match=r"mask \[9, 9\]"):
        list(tracks(images, segmenter=lambda frames: ([np.ones((9, 9))] for _ in frames)))


def test_boxes_are_carried_between_detections(monkeypatch):
    from gaitzoo.video import PretrainedSegmenter
    from gaitzoo.video.boxes import Cutout

    images, masks = film([Actor(0, [(0, 60), (8, 84), (30, 120)])], 30)
    truth = np.array([Cutout.of(mask).box for mask in masks[0]])
    segmenter, number = (
        PretrainedSegmenter(),
        {image.tobytes(): t for t, image in enumerate(images)},
    )
    monkeypatch.setattr(segmenter, "detect", lambda image: truth[[number[image.tobytes()]]])
    monkeypatch.setattr(segmenter, "outline", lambda images, boxes: boxes)
    found = np.concatenate(list(segmenter(iter(images))))
    assert abs(found[:, ::2].mean(1) - truth[:, ::2].mean(1)).max() < 9


@pytest.mark.hub
def test_the_pretrained_models_outline_a_drawn_person():
    from gaitzoo.video import PretrainedSegmenter
    from gaitzoo.video.boxes import Cutout

    images, masks = film([Actor(0, RIGHT)], 3)
    segmenter = PretrainedSegmenter()
    assert len(segmenter.detect(film([], 1)[0][0])) == 0
    found = segmenter.outline(list(images), [Cutout.of(mask).box[None] for mask in masks[0]])
    for (cutout,), truth in zip(found, masks[0], strict=True):
        mask = cutout.whole(truth.shape)
        assert (mask & truth).sum() > 0.8 * (mask | truth).sum()
