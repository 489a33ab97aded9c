"""Upright RGB frames at no more than 25 a second, from a file, a camera or any iterable."""

import logging
import queue
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from PIL import Image, ImageOps

from gaitzoo.data.listing import list_folder
from gaitzoo.data.sources import MAX_SIDE, as_frame, is_path
from gaitzoo.errors import VideoError
from gaitzoo.files import as_path

log = logging.getLogger(__name__)

#: Frames a second of the gait datasets, and so of all weights.
RATE = 25
#: Larger pictures are shrunk to this, which still leaves far more than a silhouette's 64 rows.
_LONGEST_SIDE = 1280
#: A playlist or a reference inside a file could name any address, so no protocol is allowed.
_FILE_ONLY = {"protocol_whitelist": "none"}


class Frame(NamedTuple):
    """``number`` counts the source's frames from 1. ``size`` is its height and width as shown."""

    number: int
    time: float
    image: np.ndarray
    size: tuple[int, int]


@dataclass(frozen=True)
class Camera:
    """A live source that FFmpeg opens, such as ``rtsp://...`` or ``/dev/video0``.

    This is the only way to a network address. Frames that wait over a few seconds are dropped.
    """

    address: str
    format: str | None = None


def read_frames(source: Any, rate: float = RATE, after: int = 0) -> Iterator[Frame]:
    """Yield the frames past number ``after``. ``rate`` is that of pictures, which have no times."""
    if not 1 <= rate <= 1000:
        raise ValueError(f"rate must lie between 1 and 1,000 frames a second, got {rate}")
    if isinstance(source, Camera):
        return _latest(_thinned(_decode_camera(source), after))
    if is_path(source) and not as_path(source).is_dir():
        return _thinned(_decode_file(as_path(source)), after)
    pictures: Iterable[Any] = list_folder(as_path(source)).frames if is_path(source) else source
    return _thinned(((index / rate, each) for index, each in enumerate(pictures)), after)


def _thinned(timed: Iterator[tuple[float, Any]], after: int) -> Iterator[Frame]:
    """Keep the first frame of each 25th of a second."""
    last = -1
    for number, (time, picture) in enumerate(timed, 1):
        if (slot := int(time * RATE + 0.25)) != last and number > after:
            convert = _from_video if isinstance(picture, _Decoded) else _from_picture
            yield Frame(number, time, *convert(picture))
        last = slot


class _Decoded(NamedTuple):
    frame: av.VideoFrame
    pixel_aspect: float


def _decode_file(path: Path) -> Iterator[tuple[float, _Decoded]]:
    try:
        file = path.open("rb")
    except OSError as error:
        advice = "; for a stream, use --camera or gaitzoo.video.Camera" * (":" in path.parts[0][2:])
        raise VideoError(f"{path} cannot be opened: {error.strerror}{advice}") from error
    with file:
        try:
            container = av.open(file, "r", options=_FILE_ONLY)
        except (av.FFmpegError, OSError) as error:
            raise VideoError(f"{path} is not a video, or is cut off before its index") from error
        yield from _decode(container, str(path))


def _decode_camera(camera: Camera) -> Iterator[tuple[float, _Decoded]]:
    try:
        container = av.open(camera.address, "r", format=camera.format, timeout=15)
    except av.FFmpegError as error:  # The address may hold a password, so it is not repeated.
        raise VideoError(f"the camera cannot be opened: {error.strerror}") from None
    yield from _decode(container, "the camera")


def _decode(container: Any, name: str) -> Iterator[tuple[float, _Decoded]]:
    with container:
        stills = av.stream.Disposition.attached_pic
        if not (streams := [s for s in container.streams.video if not s.disposition & stills]):
            raise VideoError(f"{name} has no video stream")
        stream, time, before, damaged = streams[0], None, None, 0
        if max(stream.codec_context.width, stream.codec_context.height) > MAX_SIDE:
            raise VideoError(f"{name} is larger than {MAX_SIDE} pixels a side")
        step, aspect = 1 / float(stream.guessed_rate or RATE), stream.sample_aspect_ratio or 1
        with suppress(av.FFmpegError):  # An end that comes early is reported below.
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    damaged, frames = damaged + 1, []
                for frame in frames:
                    # Clocks are missing from raw streams, and start again in joined ones.
                    timed = frame.time is not None and before is not None and frame.time > before
                    time = 0.0 if time is None else time + (frame.time - before if timed else step)
                    before = frame.time
                    yield time, _Decoded(frame, float(aspect))
        if time is None:
            raise VideoError(f"{name} has no frame that can be decoded")
        promised = (container.duration or 0) / av.time_base
        if stream.duration:
            promised = float(stream.duration * stream.time_base)
        if promised > time + max(0.5, 3 * step):
            log.warning("%s is cut off: it ends at %.1f s of %.1f s", name, time + step, promised)
        elif damaged:
            log.warning("%s has %d damaged frame(s), and ends at %.1f s", name, damaged, time)


def _from_video(decoded: _Decoded) -> tuple[np.ndarray, tuple[int, int]]:
    frame = decoded.frame
    size = frame.height, round(frame.width * decoded.pixel_aspect)
    height, width = _working_size(size)
    if frame.interlaced_frame:  # One field shows one moment.
        image = cv2.resize(frame.to_ndarray(format="rgb24")[::2], (width, height))
    else:
        image = frame.to_ndarray(format="rgb24", width=width, height=height, interpolation="AREA")
    turns = round(frame.rotation / 90)
    return np.ascontiguousarray(np.rot90(image, turns)), (size[::-1] if turns % 2 else size)


def _from_picture(picture: Any) -> tuple[np.ndarray, tuple[int, int]]:
    if is_path(picture):
        try:
            with Image.open(picture) as opened:
                picture = ImageOps.exif_transpose(opened).convert("RGB")
        except OSError as error:
            raise VideoError(f"{picture} is missing, cut off or not an image") from error
    image = as_frame(picture)
    if image.dtype != np.uint8:
        raise VideoError(f"expected RGB frames of uint8, got {image.dtype}")
    image = np.atleast_3d(image)
    image = image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]]
    size = image.shape[0], image.shape[1]
    # Always a copy, since cameras reuse their buffers.
    return cv2.resize(image, _working_size(size)[::-1], interpolation=cv2.INTER_AREA), size


def _working_size(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(_LONGEST_SIDE / max(size), 1)
    return round(size[0] * scale), round(size[1] * scale)


def _latest(frames: Any) -> Iterator[Frame]:
    """Read a live source in a thread, so that slow work skips frames and does not fall behind."""
    waiting: queue.Queue[Frame | Exception | None] = queue.Queue()
    stop = threading.Event()

    def read() -> None:
        try:
            with closing(frames):
                for frame in frames:
                    if stop.is_set():
                        break
                    if waiting.qsize() >= 4 * RATE:
                        waiting.get()
                    waiting.put(frame)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    try:
        while (item := waiting.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        stop.set()
