"""One person's masks over time, and which of them show their gait."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, overload

import cv2
import numpy as np

from gaitzoo.errors import ClipError
from gaitzoo.video.boxes import Cutout

STRIDE_SECONDS, _FEWEST_FRAMES = 1.0, 8
#: The change of outline, as a share of its area, under which a person is standing.
_STANDING = 0.008
#: The most that one whole person covers of their squared height.
_FULLEST = 0.33


class Sighting(NamedTuple):
    """A person in one frame.

    Attributes:
        clear: nobody else, and no edge of the picture, is in the way.
        change: how much the outline differs from that of a moment before; -1 if unknown.
    """

    number: int
    time: float
    cutout: Cutout
    clear: bool
    change: float


@dataclass(frozen=True)
class Track:
    """The frames in which one person was seen. ``embed`` and galleries take it as a clip.

    Someone who stays over half a minute comes as several tracks with one ``id``.

    Attributes:
        size: the height and width of the footage, which boxes and masks follow.
    """

    id: int
    size: tuple[int, int]
    sightings: Sequence[Sighting]
    working_size: tuple[int, int]

    def __len__(self) -> int:
        return len(self.sightings)

    def __repr__(self) -> str:
        return f"Track({self.id}, {self.times[0]:.2f} to {self.times[-1]:.2f} s)"

    @property
    def frames(self) -> np.ndarray:
        """``[T]``: the frames' numbers in the footage, from 1."""
        return np.array([each.number for each in self.sightings])

    @property
    def times(self) -> np.ndarray:
        """``[T]``, in seconds."""
        return np.array([each.time for each in self.sightings])

    @property
    def boxes(self) -> np.ndarray:
        """``[T, 4]``: left, top, right and bottom."""
        zoom = np.divide(self.size, self.working_size)[::-1]
        return np.array([each.cutout.box for each in self.sightings]) * np.tile(zoom, 2)

    @property
    def masks(self) -> Sequence[np.ndarray]:
        """Boolean ``[H, W]`` for each frame, made when it is asked for."""
        return _Masks(self)

    @cached_property
    def good(self) -> np.ndarray:
        """``[T]``: true where the person is whole, alone and walking. Only these are embedded."""
        times, clear = self.times, np.array([each.clear for each in self.sightings])
        heights, widths = np.array([each.cutout.pixels.shape for each in self.sightings]).T
        bulks = np.array([np.count_nonzero(each.cutout.pixels) for each in self.sightings])
        changes = np.array([each.change for each in self.sightings])
        good = clear & (widths < 0.9 * heights) & (bulks < _FULLEST * heights**2)
        for index in np.flatnonzero(good):
            apart = np.abs(times - times[index])
            near = clear & (apart < 1.5)
            # Whatever hides a part of someone leaves them shorter or thinner than they are nearby.
            slope = _slope(times[near], heights[near])
            usual = np.percentile(heights[near] - slope * (times[near] - times[index]), 75)
            fills = bulks[near] / heights[near] ** 2
            fill = bulks[index] / heights[index] ** 2 / np.median(fills)
            whole = 0.88 < heights[index] / usual < 1.15 and 0.7 < fill < 1.5
            moves = changes[(changes >= 0) & (apart < 0.3)] > _STANDING
            good[index] = whole and moves.sum() > 0.3 * len(moves)
        return good

    @property
    def too_short(self) -> bool:
        """Whether it has less than a stride of good frames."""
        if (frames := self.good.sum()) < _FEWEST_FRAMES:
            return True
        steps = np.diff(self.times)
        return bool(frames * steps[steps < 2.5 * np.median(steps)].mean() < STRIDE_SECONDS - 0.01)

    def silhouettes(self) -> np.ndarray:
        """Return the good frames' masks, centred and on one floor, uint8 ``[T, h, w]``."""
        if self.too_short:
            raise ClipError(f"track {self.id} has less than a stride of good frames")
        crops = [
            self.sightings[index].cutout.pixels for index in np.flatnonzero(self.good).tolist()
        ]
        height, width = (max(sides) + 8 for sides in zip(*(c.shape for c in crops), strict=True))
        clip = np.zeros((len(crops), max(height, 65), width), np.uint8)
        for frame, crop in zip(clip, crops, strict=True):
            left = (width - crop.shape[1]) // 2
            frame[-4 - len(crop) : -4, left : left + crop.shape[1]][crop] = 255
        return clip


class _Masks(Sequence[np.ndarray]):
    def __init__(self, track: Track) -> None:
        self.track = track

    def __len__(self) -> int:
        return len(self.track)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> list[np.ndarray]: ...
    def __getitem__(self, index: int | slice) -> np.ndarray | list[np.ndarray]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        mask = self.track.sightings[index].cutout.whole(self.track.working_size)
        if mask.shape == self.track.size:
            return mask
        return cv2.resize(mask.view(np.uint8) * 255, self.track.size[::-1]) > 127


def outline_change(before: np.ndarray, after: np.ndarray) -> float:
    """Compare two aligned frames, ignoring the flicker of one pixel along an edge."""
    differs = ((before > 127) != (after > 127)).view(np.uint8)
    solid = cv2.erode(differs, np.ones((2, 2), np.uint8))
    return cv2.countNonZero(solid) / max(int((after > 127).sum()), 1)


def _slope(times: np.ndarray, heights: np.ndarray) -> float:
    """How fast someone grows as they come nearer, unmoved by a few frames that are cut."""
    if not (half := len(times) // 2):
        return 0.0
    rises = (heights[-half:] - heights[:half]) / (times[-half:] - times[:half]).clip(min=1e-3)
    return float(np.median(rises).clip(-0.4 * heights.max(), 0.4 * heights.max()))
