"""examples/from_video.py. Coloured rectangles play the people, and a threshold the detector."""

import importlib
import sys

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers import ROOT
from tests.walkers import draw_walk


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("from_video")


def scene(*people):
    """Each person is a channel, a left edge and a height."""
    pixels = np.zeros((200, 400, 3), np.uint8)
    for channel, left, height in people:
        pixels[180 - height : 180, left : left + height // 3, channel] = 255
    return Image.fromarray(pixels)


def detect(image, side):
    rectangles = [
        cv2.boundingRect(np.array(plane.point(lambda v: v > 127))) for plane in image.split()
    ]
    return (
        torch.tensor([[x, y, x + w, y + h] for x, y, w, h in rectangles if w]).view(-1, 4).float()
    )


def write_video(path, frames, rate=25):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), rate, frames[0].size)
    for frame in frames:
        video.write(np.array(frame.convert("RGB")))
    video.release()
    return path


def test_it_keeps_to_the_first_person_while_a_larger_one_crosses(script):
    frames = [scene()] * 2 + [scene((0, 100 + 4 * t, 90), (1, 20, 45)) for t in range(3)]
    frames += [scene((0, 100 + 4 * t, 90), (1, 330 - 8 * t, 150)) for t in range(3, 36)]
    lefts = {seen.number: int(seen.box[0]) for seen in script.follow(enumerate(frames), detect)}
    assert lefts == {2 + t: 100 + 4 * t for t in range(36)}


def test_it_bridges_a_short_gap_and_stops_at_a_long_one(script, capsys):
    walker, nobody = [scene((0, 100, 90))], [scene()]
    frames = walker + nobody * 5 + walker + nobody * 13 + walker
    assert [seen.number for seen in script.follow(enumerate(frames), detect)] == [0, 6]
    assert "lost the walker" in capsys.readouterr().err


def test_fast_video_is_thinned(script, tmp_path):
    video = write_video(tmp_path / "a.avi", [scene()] * 6, rate=50)
    assert [number for number, _ in script.read_video(video)] == [0, 2, 4]


def test_nobody_a_bad_file_and_an_earlier_result_are_errors(script, tmp_path, monkeypatch):
    def run(video):
        monkeypatch.setattr(sys, "argv", ["", str(video), "--out", str(tmp_path / "out")])
        script.main()

    monkeypatch.setattr(script, "Detector", lambda device: detect)
    monkeypatch.setattr(script, "Segmenter", lambda device: None)
    with pytest.raises(ValueError, match="found nobody"):
        run(empty := write_video(tmp_path / "a.avi", [scene()] * 3))
    (tmp_path / "b.mp4").write_text("not a video")
    with pytest.raises(ValueError, match="not a video"):
        run(tmp_path / "b.mp4")
    (tmp_path / "out/masks").mkdir(parents=True)
    with pytest.raises(ValueError, match="earlier result"):
        run(empty)


@pytest.mark.hub
def test_the_real_segmenter_puts_each_mask_back_in_its_frame(script):
    truths, sightings = draw_walk(frames=6, size=(300, 400)) > 0, []
    for number, truth in enumerate(truths):
        frame = Image.fromarray(np.uint8(truth[..., None] * [255, 0, 0]))
        sightings.append(script.Sighting(number, frame, detect(frame, 0)[0]))
    masks = np.array(list(script.Segmenter(torch.device("cpu"))(sightings)))
    assert ((masks & truths).sum((1, 2)) / (masks | truths).sum((1, 2))).min() > 0.8
