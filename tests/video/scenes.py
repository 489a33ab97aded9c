"""Drawn footage whose people and masks are known."""

from dataclasses import dataclass
from fractions import Fraction

import av
import cv2
import numpy as np

from tests.walkers import draw_walk

SIZE = (180, 400)
RED, BLUE, GREEN = (200, 40, 40), (30, 60, 200), (30, 160, 60)


@dataclass
class Actor:
    """Person ``who`` passes through ``path``, a list of (frame, x)."""

    who: int
    path: list
    colour: tuple = RED
    top: int = 40
    still: range = range(0)

    def masks(self, frames):
        walk = draw_walk(self.who, frames, size=(130, 160))
        masks = np.zeros((frames, *SIZE), np.uint8)
        for frame in range(self.path[0][0], min(self.path[-1][0] + 1, frames)):
            pose = walk[self.still.start if frame in self.still else frame]
            shift = np.interp(frame, *zip(*self.path, strict=True)) - pose.nonzero()[1].mean()
            move = np.array([[1.0, 0, round(shift)], [0, 1, self.top]])
            masks[frame] = cv2.warpAffine(pose, move, SIZE[::-1])
        return masks > 0


def film(actors, frames=100, pillar=None):
    """Return RGB frames, and visible masks ``[actors, T, H, W]``. The last actor is nearest."""
    random = np.random.default_rng(0)
    scene = cv2.resize(random.integers(120, 190, (9, 20, 3), np.uint8), SIZE[::-1])
    noise = random.integers(0, 5, (7, *scene.shape), np.uint8)
    images = scene + noise[np.arange(frames) % 7]
    masks = np.array([actor.masks(frames) for actor in actors]).reshape(-1, frames, *SIZE)
    for index, actor in enumerate(actors):
        if pillar:
            masks[index][(..., *pillar)] = False
        images[masks[index].astype(bool)] = actor.colour
        masks[:index] &= ~masks[index]
    return images, masks


def who(track, masks):
    """Return the actor who fills each good frame, or -1 for what is not one whole person."""
    found = []
    for index in np.flatnonzero(track.good):
        mask, truth = track.masks[index], masks[:, track.frames[index] - 1]
        overlaps = (truth & mask).sum((1, 2)) / (truth | mask).sum((1, 2))
        found.append(int(overlaps.argmax()) if overlaps.max() > 0.65 else -1)
    return found


def write_video(path, images, times=None, codec="h264", rotation=0, aspect=1, **options):
    times = np.arange(len(images)) / 25 if times is None else times
    with path.open("wb") as file, av.open(file, "w", options=options) as container:
        stream = container.add_stream(codec, round(1 / np.median(np.diff(times))))
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.time_base = clock = Fraction(1, 600)
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        stream.codec_context.options = {
            "preset": "ultrafast",
            "crf": "14",
        }
        if rotation:
            stream.set_display_rotation(rotation)
        for image, time in zip(images, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame.pts, frame.time_base = round(time / clock), clock
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
