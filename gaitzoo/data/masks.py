"""Finding the walker in a white-on-black mask, among specks and other people."""

from typing import NamedTuple

import cv2
import numpy as np

#: Over this many blobs, a mask is salted with noise that clings to the outline too.
_SALTED = 100
#: Without the walker, a frame's largest blob is a speck of under this share of the usual area.
SPECK_SHARE = 0.05


class Figure(NamedTuple):
    """The largest body in a frame.

    Attributes:
        rival_area: of another shape that might as well be the walker; else 0.
        rival_column: where that is, if it looks like a person who stands apart; else 0.
    """

    mask: np.ndarray
    area: int
    height: int
    rival_area: int = 0
    rival_column: int = 0


def is_empty(mask: np.ndarray) -> bool:
    """Say whether a frame is black, white or speckle: neighbours agree no more than by chance."""
    white = mask.reshape(-1) > 127
    count, row = np.count_nonzero(white), mask.shape[1]
    joined = np.count_nonzero(white[:-row] & white[1 : 1 - row] & white[row:])
    chance = (count / white.size) ** 2
    return bool(chance > 0.9 or joined <= count * (chance + 0.1 * (1 - chance)))


def find_figure(mask: np.ndarray) -> Figure:
    """Binarise a mask, keeping its largest blob and the pieces that belong with it.

    Real masks fall apart at the neck, the waist and the ankles. A piece is kept if it is no mere
    speck and lies near the body, or if it is large and straight above or below it.
    """
    binary = cv2.threshold(mask, 127, 255, cv2.THRESH_BINARY)[1]
    region, labels, blobs = _blobs(binary)
    if len(blobs) > _SALTED:
        region, labels, blobs = _blobs(binary := cv2.medianBlur(binary, 3))
    if len(blobs) <= 1:
        return Figure(binary, int(blobs[:, 4].sum()), len(region))
    kept = _belonging(blobs)
    region *= np.concatenate([[False], kept]).take(labels)
    _, height, area = _extent(blobs[kept])
    return Figure(binary, area, height, *_rival(blobs[kept], blobs[~kept]))


def follow_walker(
    area: np.ndarray, height: np.ndarray, rival_area: np.ndarray, rival_column: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Given each frame's figure, mark those that show anybody, and those with the walker alone."""
    present = area >= SPECK_SHARE * np.quantile(area, 0.5, weights=area, method="inverted_cdf")
    crowded = present & (rival_area > 0)
    growth = np.abs(np.diff(np.log(height), prepend=np.log(height[0])))
    small = crowded & (rival_area < 0.3 * area)
    # A small shape that never moves is a fault of the background, unless it was the walker until
    # a larger figure came, or becomes the walker when that has gone.
    if small.sum() >= 4 and not (growth[small | np.roll(small, 1)] > 0.5).any():
        moved = np.abs(rival_column - np.median(rival_column[small]))
        still = small & (moved < 0.25 * np.sqrt(rival_area))
        crowded &= ~still if still.sum() > 0.8 * small.sum() else True
    alone = present & ~crowded
    if crowded.sum() < 2 or not alone.any():
        return present, alone
    # Where somebody passes, a lone figure may be that person, or both as one shape. So the frames
    # are cut into stretches, and those that do not go on from the longest in height are left out.
    jumps = growth > 0.2
    lone = np.flatnonzero(alone)
    stretches = np.split(lone, 1 + np.flatnonzero(np.diff(np.cumsum(crowded | jumps)[lone])))
    for frames in stretches:
        for edge, beside in ((frames[0], frames[0] - 1), (frames[-1], frames[-1] + 1)):
            if 0 <= beside < len(area) and crowded[beside] and rival_column[beside]:
                gain = area[edge] - area[beside]  # If the rival did not leave, it joined.
                alone[frames] &= gain < max(0.5 * rival_area[beside], 0.08 * area[beside])
    stretches = [frames for frames in stretches if alone[frames[0]]] or stretches
    main = int(np.argmax([len(frames) for frames in stretches]))
    for last, *onwards in (stretches[main:], [frames[::-1] for frames in stretches[main::-1]]):
        for frames in onwards:
            if abs(np.log(height[frames[0]] / height[last[-1]])) > 0.25:
                alone[frames] = False
            else:
                last = frames
    return present, alone


def _blobs(binary: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a view of all that is white, its labels, and ``[blobs, (x, y, w, h, area)]``."""
    left, top, width, height = cv2.boundingRect(binary)
    region = binary[top : top + height, left : left + width]
    if not width:
        return region, region, np.zeros((0, 5), int)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(region)
    return region, labels, stats[1:] + np.array([left, top, 0, 0, 0])


def _belonging(blobs: np.ndarray) -> np.ndarray:
    """Say which of the blobs make up the body that holds the largest."""
    low, high, share = blobs[:, :2], blobs[:, :2] + blobs[:, 2:4], blobs[:, 4] / blobs[:, 4].max()
    kept = np.arange(len(blobs)) == share.argmax()
    while True:
        start, end = low[kept].min(0), high[kept].max(0)
        beside, above = (np.maximum(low - end, start - high) / (end - start)[1]).T
        # The larger a piece, the wider the gap that it may have left behind.
        near = (share >= 0.01) & (np.maximum(beside, above) <= np.minimum(0.02 + 2 * share, 0.15))
        stacked = (share >= 0.05) & (beside < 0) & (above <= np.minimum(3 * share, 0.6))
        grown = kept | near | stacked
        if grown.sum() == kept.sum():
            return kept
        kept = grown


def _extent(blobs: np.ndarray) -> tuple[int, int, int]:
    """Return the width, height and area of some blobs together."""
    width, height = (blobs[:, :2] + blobs[:, 2:4]).max(0) - blobs[:, :2].min(0)
    return int(width), int(height), int(blobs[:, 4].sum())


def _rival(body: np.ndarray, rest: np.ndarray) -> tuple[int, int]:
    """Return the area and column of a second person: close beside the body, or further off."""
    _, height, area = _extent(body)
    *_, second, tallest = [0, 0, *np.sort(body[body[:, 4] > 0.15 * area, 3])]
    if second > 0.55 * height and tallest > 0.9 * height:
        return area, 0
    if not len(rest := rest[rest[:, 4] >= 0.01 * area]):
        return 0, 0
    other = rest[_belonging(rest)]
    wide, tall, size = _extent(other)
    # A person is upright, bulkier than a post, and fills less of their box than a blot does.
    upright = max(1.2 * wide, 0.2 * height, 24) < tall < 4.5 * wide
    person = upright and 0.1 * tall < size / tall < 0.75 * wide and size > 0.04 * area
    if person:
        return size, other[:, 0].min() + wide // 2
    return size if size > 0.6 * area else 0, 0
