"""What the tracker knows of somebody in view."""

from collections import deque
from itertools import pairwise
from typing import NamedTuple, Self

import cv2
import numpy as np

from gaitzoo.data.align import align_frame
from gaitzoo.video.boxes import Cutout
from gaitzoo.video.footage import Frame
from gaitzoo.video.track import Sighting, outline_change

#: Head, chest, hips and legs, as shares of the height.
_BANDS = (0, 0.15, 0.42, 0.62, 0.92)
#: Light and shade change lightness more than hue, so it counts for less.
_LAB_WEIGHTS = np.array([0.25, 1, 1])


class Look(NamedTuple):
    """Where somebody stands, their size in pixels, and each band's mean colour ``[4, 3]``."""

    centre: float
    feet: float
    height: float
    width: float
    bulk: float
    colours: np.ndarray

    @classmethod
    def of(cls, cutout: Cutout, image: np.ndarray) -> Self:
        pixels, lab = (
            cutout.pixels.view(np.uint8),
            cv2.cvtColor(image[cutout.window], cv2.COLOR_RGB2Lab),
        )
        (height, width), moments = pixels.shape, cv2.moments(pixels, binaryImage=True)
        rows = (np.array(_BANDS) * height).astype(int)
        bands = (slice(top, bottom + 1) for top, bottom in pairwise(rows))
        colours = np.array([cv2.mean(lab[band], pixels[band])[:3] for band in bands])
        centre = cutout.left + moments["m10"] / moments["m00"] + 0.5
        return cls(centre, cutout.top + height, height, width, moments["m00"], colours)

    @property
    def box(self) -> np.ndarray:
        half = self.width / 2
        return np.array(
            [self.centre - half, self.feet - self.height, self.centre + half, self.feet]
        )

    def colour_distance(self, other: "Look") -> float:
        differences = (self.colours - other.colours) * _LAB_WEIGHTS
        return float(np.sqrt(np.square(differences).sum(1).mean()))


class Person:
    """Somebody's recent path, which outlasts their track if that has to end in doubt.

    Attributes:
        id: their track's, or 0 until it has lasted long enough to be one.
        established: they have had a track, so they are waited for when they are hidden.
        in_group: when they were last within a mask that is too large for one person.
    """

    def __init__(self, look: Look, time: float) -> None:
        self.since = self.in_group = time
        self.id, self.established, self.sightings = 0, False, list[Sighting]()
        self.colours, self.seen, self.missed, self.at_edge = look.colours, 0.0, False, False
        self._shelter: np.ndarray | None = None
        self._path: deque[list[float]] = deque(maxlen=30)
        self._outlines: deque[tuple[float, np.ndarray]] = deque(maxlen=5)

    def expected(self, time: float) -> Look:
        """Go on at a steady speed."""
        path = np.array(self._path)
        offsets, latest = path[:, 0] - path[:, 0].mean(), path[-5:].mean(0)
        speed = offsets @ path[:, 1:3] / (offsets @ offsets + 0.002) * [1, 0.5]
        centre, feet = latest[1:3] + speed * (time - latest[0])
        height, width, bulk = np.percentile(path[:, 3:], 60, axis=0)
        return Look(centre, feet, height, width, bulk, self.colours)

    def sheltered(self, look: Look) -> Look:
        """Keep an expected place within the box of whoever hid this person last."""
        if self._shelter is None:
            return look
        left, right = self._shelter[::2]
        margin = min(look.width, right - left) / 4
        return look._replace(centre=float(np.clip(look.centre, left + margin, right - margin)))

    def miss(self, shelter: np.ndarray | None) -> None:
        self.missed, self._shelter = True, shelter

    def doubt(self, bulk: float, fill: float) -> None:
        """Stop trusting masks with an area over ``bulk``, or ``fill`` times the squared height."""
        for index, sighting in enumerate(self.sightings):
            if sighting.cutout.pixels.sum() > min(bulk, fill * len(sighting.cutout.pixels) ** 2):
                self.sightings[index] = sighting._replace(clear=False)

    def see(self, frame: Frame, cutout: Cutout, look: Look, alone: bool) -> None:
        self._path.append([frame.time, *look[:5]])
        self.colours = self.colours + (0.15 if alone else 0.02) * (look.colours - self.colours)
        (left, top, right, bottom), (height, width) = cutout.box, frame.image.shape[:2]
        self.at_edge = min(left, width - right) <= 1
        clear, change = alone and not self.at_edge and min(top, height - bottom) > 1, -1.0
        if clear and (outline := align_frame(cutout.pixels.view(np.uint8) * 255)) is not None:
            if earlier := [each for time, each in self._outlines if frame.time - time > 0.11]:
                change = outline_change(earlier[-1], outline)
            self._outlines.append((frame.time, outline))
        self.sightings.append(Sighting(frame.number, frame.time, cutout, clear, change))
        self.seen, self.missed, self._shelter = frame.time, False, None
