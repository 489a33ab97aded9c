"""``tracks``: footage through a segmenter and the tracker."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gaitzoo.data.sources import as_frame
from gaitzoo.errors import VideoError
from gaitzoo.video.background import BackgroundSubtractor
from gaitzoo.video.boxes import Cutout
from gaitzoo.video.footage import RATE, Frame, read_frames
from gaitzoo.video.pretrained import PretrainedSegmenter
from gaitzoo.video.track import Track
from gaitzoo.video.tracker import Tracker

#: Takes RGB frames ``[H, W, 3]``, and yields for each a boolean mask ``[H, W]`` of every person.
#: It may read ahead, and keep state from frame to frame.
Segmenter = Callable[[Iterator[np.ndarray]], Iterable[Iterable[Any]]]


class Moment(NamedTuple):
    """A frame, the tracks that are going on in it, and those that have just ended."""

    frame: Frame
    in_view: list[Track]
    ended: list[Track]


def tracks(
    source: Any,
    *,
    fixed_camera: bool = False,
    segmenter: Segmenter | None = None,
    rate: float = RATE,
) -> Iterator[Track]:
    """Yield each person's track as it ends, in bounded memory.

    Args:
        source: a video file, a folder of pictures, a ``Camera``, or any iterable of RGB frames.
        fixed_camera: subtract the background, which is fast and needs no download.
        segmenter: your own way to masks. The default is ``PretrainedSegmenter()``.
        rate: frames a second of pictures and iterables.
    """
    for moment in follow(source, fixed_camera=fixed_camera, segmenter=segmenter, rate=rate):
        yield from moment.ended


def follow(
    source: Any,
    *,
    fixed_camera: bool = False,
    segmenter: Segmenter | None = None,
    rate: float = RATE,
    after: tuple[int, int] = (0, 0),
) -> Iterator[Moment]:
    """As ``tracks``, but frame by frame. ``after`` is a frame and a track to go on from."""
    segment, tracker = choose_segmenter(fixed_camera, segmenter), Tracker(after[1])
    waiting: deque[Frame] = deque()

    def images() -> Iterator[np.ndarray]:
        for frame in read_frames(source, rate, after[0]):
            waiting.append(frame)
            yield frame.image

    frame = None
    for masks in segment(images()):
        if not waiting:
            raise VideoError("the segmenter gave more results than it took frames")
        frame = waiting.popleft()
        cutouts = (_cutout(mask, frame.image.shape[:2]) for mask in masks)
        ended = tracker.update(frame, [each for each in cutouts if min(each.pixels.shape) > 2])
        yield Moment(frame, tracker.in_view(), ended)
    if waiting:
        raise VideoError("the segmenter must give a result, if only an empty one, for every frame")
    if frame is not None:
        yield Moment(frame, [], tracker.in_view())
    elif not after[0]:
        raise VideoError("the footage has no frames")


def choose_segmenter(
    fixed_camera: bool, segmenter: Segmenter | None, device: str | None = None
) -> Segmenter:
    if fixed_camera and segmenter:
        raise ValueError("give either fixed_camera or a segmenter of your own")
    if segmenter:
        return segmenter
    return BackgroundSubtractor() if fixed_camera else PretrainedSegmenter(device=device)


def _cutout(mask: Any, size: tuple[int, ...]) -> Cutout:
    if isinstance(mask, Cutout):
        return mask
    if (pixels := as_frame(mask)).shape != size:
        raise VideoError(f"the segmenter gave a mask {list(pixels.shape)} for a frame {list(size)}")
    return Cutout.of(np.ascontiguousarray(pixels > 0.5))
