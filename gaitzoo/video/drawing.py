"""A copy of the footage, with each track's outline and name."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gaitzoo.errors import VideoError
from gaitzoo.files import StrPath, as_path, atomic_file
from gaitzoo.video.boxes import Cutout
from gaitzoo.video.footage import RATE, Frame, read_frames
from gaitzoo.video.track import Track
from gaitzoo.video.tracker import LONGEST_TRACK, PATIENCE

_COLOURS = [(255, 196, 0), (0, 200, 255), (255, 96, 160), (96, 230, 96), (190, 150, 255)]
_SUFFIXES = (".mp4", ".mkv", ".mov")
_CLOCK = Fraction(1, 1000)


class Drawing:
    """Reads the footage a second time, far enough behind that every name is known."""

    def __init__(self, frames: Iterator[Frame], container: Any) -> None:
        self._frames, self._container = frames, container
        self._stream: Any = None
        self._marks: dict[int, list[tuple[int, str, Cutout]]] = defaultdict(list)
        self._time = 0.0

    @classmethod
    @contextmanager
    def open(cls, source: StrPath, out: StrPath, rate: float = RATE) -> Iterator["Drawing"]:
        """Yield a drawing to ``add`` tracks to, in the order in which they end."""
        if as_path(out).suffix.lower() not in _SUFFIXES:
            raise VideoError(f"the drawing is saved as {', '.join(_SUFFIXES)}, got {out}")
        if as_path(out).resolve() == as_path(source).resolve():
            raise VideoError(f"the drawing would replace {source} itself")
        with atomic_file(out) as scratch, scratch.open("wb") as file, av.open(file, "w") as video:
            yield (drawing := cls(read_frames(source, rate), video))
            drawing._write_until(float("inf"))
            video.mux(drawing._stream.encode())

    def add(self, track: Track, name: str) -> None:
        for sighting in track.sightings:
            self._marks[sighting.number].append((track.id, name, sighting.cutout))
        self._write_until(track.times[-1] - LONGEST_TRACK - 2 * PATIENCE)

    def _write_until(self, time: float) -> None:
        while self._time < time and (frame := next(self._frames, None)):
            image, self._time = _drawn(frame.image, self._marks.pop(frame.number, [])), frame.time
            if self._stream is None:
                self._stream = self._container.add_stream("h264", RATE, {"preset": "veryfast"})
                self._stream.codec_context.width, self._stream.codec_context.height = (
                    side // 2 * 2 for side in image.size
                )
                self._stream.codec_context.time_base = _CLOCK
            picture = av.VideoFrame.from_ndarray(np.asarray(image), format="rgb24")
            picture.pts, picture.time_base = round(frame.time / _CLOCK), _CLOCK
            self._container.mux(self._stream.encode(picture))


def _drawn(image: np.ndarray, marks: list[tuple[int, str, Cutout]]) -> Image.Image:
    for number, _, cutout in marks:
        pixels, offset = cutout.pixels.view(np.uint8), (cutout.left, cutout.top)
        outlines, _ = cv2.findContours(
            pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset
        )
        cv2.drawContours(image, outlines, -1, _COLOURS[number % len(_COLOURS)], 2, cv2.LINE_AA)
    picture = Image.fromarray(image)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(len(image) // 26, 12))
    for number, name, cutout in marks:
        above = cutout.left + cutout.pixels.shape[1] / 2, max(cutout.top - 4, len(image) // 22)
        colour, text = _COLOURS[number % len(_COLOURS)], " ".join(name.split())
        pen.text(above, text, colour, font, anchor="md", stroke_width=2, stroke_fill="black")
    return picture
