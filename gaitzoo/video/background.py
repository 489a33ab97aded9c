"""People's masks from a fixed camera, by what differs from the empty scene."""

from collections.abc import Iterator
from itertools import chain, islice

import cv2
import numpy as np

from gaitzoo.errors import VideoError
from gaitzoo.video.boxes import Cutout
from gaitzoo.video.footage import RATE

_SHADOW, _BODY = 127, 255
_OPENING_FRAMES, _LEARN_EVERY, _SHORTEST_PERSON = 3 * RATE, 5, 32
#: What keeps a place covered for so long is a parked thing, and joins the scene.
_PARKED_FRAMES = 30 * RATE
_SQUARE = np.ones((3, 3), np.uint8)


class BackgroundSubtractor:
    """It needs no download, and takes any upright thing that moves for a person.

    The scene is the median of the first three seconds, and then follows whatever is not covered.
    """

    def __repr__(self) -> str:
        return "BackgroundSubtractor()"

    def __call__(self, frames: Iterator[np.ndarray]) -> Iterator[list[Cutout]]:
        if not (opening := list(islice(frames, _OPENING_FRAMES))):
            return
        scene, flooded = _Scene(opening[:: max(len(opening) // 11, 1)]), 0.0
        for index, image in enumerate(chain(_drained(opening), frames)):
            if image.shape != scene.picture.shape:
                scene = _Scene([image])
            image = scene.with_its_exposure(image)
            marks = scene.marks(image)
            # A light was switched on, or the camera was knocked.
            if flood := cv2.countNonZero(marks) > 0.5 * marks.size:
                scene = _Scene([image])
            if (flooded := 0.98 * flooded + flood) > 4:
                raise VideoError("the whole picture keeps changing, so this is no fixed camera")
            people = [] if flood else [c for c in _figures(marks) if not scene.has_left(image, c)]
            if index % _LEARN_EVERY == 0:
                scene.learn(image, people)
            yield [scene.without_halo(image, person) for person in people]


class _Scene:
    """The empty scene, and OpenCV's model of how each of its pixels varies."""

    def __init__(self, samples: list[np.ndarray]) -> None:
        self.picture = np.sort(samples, 0)[len(samples) // 2]
        self.covered = np.zeros(self.picture.shape[:2], np.uint16)
        self.model = cv2.createBackgroundSubtractorMOG2(varThreshold=25)
        self.model.setNMixtures(2)
        self.model.setVarMin(9)
        self.model.apply(self.picture, learningRate=1)
        for sample in samples:
            alike = cv2.absdiff(sample, self.picture).max(2, keepdims=True) < 25
            self.model.apply(np.where(alike, sample, self.picture), learningRate=0.1)

    def with_its_exposure(self, image: np.ndarray) -> np.ndarray:
        """Undo a change in the camera's gain or white balance."""
        gains = np.median((self.picture[::16, ::16] + 1.0) / (image[::16, ::16] + 1.0), (0, 1))
        return image if abs(gains - 1).max() < 0.015 else cv2.transform(image, np.diag(gains))

    def marks(self, image: np.ndarray) -> np.ndarray:
        """``[H, W]``: 0 for the scene, ``_SHADOW`` where it is only darker, and ``_BODY``."""
        marks = self.model.apply(image, learningRate=1e-9)
        changed = cv2.medianBlur(cv2.compare(marks, 0, cv2.CMP_GT), 3)  # type: ignore[call-overload]
        changed = cv2.morphologyEx(changed, cv2.MORPH_CLOSE, _SQUARE)
        return cv2.min(changed, cv2.max(marks, _SHADOW))

    def has_left(self, image: np.ndarray, figure: Cutout) -> bool:
        """Tell a figure whose outline is in the scene and not in the image, and mend the scene."""
        pixels = np.pad(figure.pixels, 1).view(np.uint8)
        outline = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _SQUARE)[1:-1, 1:-1]

        def contrast(picture: np.ndarray) -> float:
            edges = cv2.morphologyEx(picture[figure.window], cv2.MORPH_GRADIENT, _SQUARE)
            return sum(cv2.mean(edges, outline))

        if left := contrast(image) < 0.7 * contrast(self.picture):
            place = cv2.dilate(figure.whole(image.shape).view(np.uint8), _SQUARE, iterations=2)
            self.model.apply(cv2.copyTo(image, place, self.picture), learningRate=1)
        return left

    def without_halo(self, image: np.ndarray, figure: Cutout) -> Cutout:
        """Lenses and codecs blur an edge outwards. It lies where the difference has halved."""
        difference = cv2.absdiff(image[figure.window], self.picture[figure.window]).max(2)
        faint = difference < cv2.dilate(difference, _SQUARE, iterations=2) // 2
        inner = cv2.erode(figure.pixels.view(np.uint8), _SQUARE, borderValue=0) > 0
        return Cutout.of(inner | (figure.pixels & ~faint), figure.left, figure.top)

    def learn(self, image: np.ndarray, people: list[Cutout]) -> None:
        hidden: np.ndarray = np.zeros(image.shape[:2], np.uint8)
        for person in people:
            hidden[person.window] |= person.pixels
        hidden = cv2.dilate(hidden, np.ones((11, 11), np.uint8))
        self.covered = (self.covered + _LEARN_EVERY) * hidden
        hidden[self.covered > _PARKED_FRAMES] = 0
        seen = cv2.copyTo(self.picture, hidden, image.copy())
        self.picture = cv2.addWeighted(self.picture, 0.8, seen, 0.2, 0)
        self.model.apply(seen, learningRate=0.05)


def _figures(marks: np.ndarray) -> Iterator[Cutout]:
    """Join the pieces that lie above one another, and yield those large enough for a person."""
    joined = cv2.dilate(marks, np.ones((len(marks) // 50 | 1, 3), np.uint8))
    _, labels, facts, _ = cv2.connectedComponentsWithStats(joined)
    for label in np.flatnonzero(facts[1:, cv2.CC_STAT_HEIGHT] >= _SHORTEST_PERSON) + 1:
        left, top, width, height, _ = facts[label].tolist()
        window = slice(top, top + height), slice(left, left + width)
        figure = Cutout.of(_without_shadow(marks[window] * (labels[window] == label)), left, top)
        height, width = figure.pixels.shape
        if height >= _SHORTEST_PERSON and np.count_nonzero(figure.pixels) > 0.06 * height**2:
            yield figure


def _without_shadow(marks: np.ndarray) -> np.ndarray:
    """Grey clothes look like shadow too, so only what lies by the feet or aside counts as one."""
    solid = cv2.morphologyEx((marks == _BODY).view(np.uint8), cv2.MORPH_OPEN, _SQUARE)
    left, top, width, height = cv2.boundingRect(solid)
    body = marks > 0
    if height > 0.65 * len(marks):
        dark, ankles = marks == _SHADOW, top + int(0.92 * height)
        dark[:ankles, left : left + width] = False
        dark[: top + height // 2] = False
        body &= ~dark
    return body


def _drained(images: list[np.ndarray]) -> Iterator[np.ndarray]:
    while images:
        yield images.pop(0)
