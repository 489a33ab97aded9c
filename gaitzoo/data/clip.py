"""``read_clip``: masks in, one aligned clip out."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Literal, get_args

import cv2
import numpy as np

from gaitzoo.data.align import SIZE, align_frame, fit_width, is_aligned
from gaitzoo.data.encoding import (
    PHOTOGRAPHS,
    Encoding,
    bit_depth,
    interpret,
    is_photograph,
    is_telling,
)
from gaitzoo.data.masks import find_figure, follow_walker, is_empty
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.sources import ClipSource, DamagedFrameError, Frames, is_path, open_frames
from gaitzoo.errors import ClipError, unknown

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

Alignment = Literal["clean", "exact", "area", "resize", "none"]

_BLANK, _DAMAGED, _PHOTOGRAPH, _CROWDED = "blank", "damaged", "not a mask", "several large shapes"
#: What it means if half of a clip's frames are dropped for one of those reasons.
_MISUSES = {
    _PHOTOGRAPH: PHOTOGRAPHS,
    _CROWDED: "most frames show several large shapes; give masks of one walker alone",
}
_SAMPLED_FRAMES = 7


def read_clip(
    source: ClipSource,
    *,
    alignment: Alignment = "clean",
    size: tuple[int, int] = SIZE,
    channels: int = 1,
) -> "Tensor":
    """Read one walk as an aligned uint8 clip ``[T, H, W]``, or ``[T, H, W, channels]``.

    Frames without a walker are dropped, and counted in a log message. A damaged file is an error.

    Args:
        source: a folder of frames, a multi-frame image, a ``.npy``, ``.npz`` or OpenGait ``.pkl``,
            an array or tensor ``[T, H, W]``, or a list of frames or of their files.
        alignment: ``"clean"`` removes specks, and lets an aligned clip pass through. The others
            prepare benchmarks as published: ``"exact"``, ``"area"`` (CCPG), ``"resize"``
            (SUSTech1K) and ``"none"`` (GREW).
        size: the result's height and width.
        channels: over 1, the frames are maps, such as of a skeleton, and keep their values.
    """
    import torch

    return torch.from_numpy(Preprocessing(alignment, size, channels).read(source))


@dataclass(frozen=True)
class Preprocessing:
    """How masks become a clip. The fields are ``read_clip``'s.

    Attributes:
        area: shrink by averaging in ``"clean"`` alignment too, as some weights' training data was.
    """

    alignment: Alignment = "clean"
    size: tuple[int, int] = SIZE
    channels: int = 1
    area: bool = False

    def __post_init__(self) -> None:
        if self.alignment not in get_args(Alignment):
            raise ValueError(unknown("alignment", self.alignment, get_args(Alignment)))

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.size if self.channels == 1 else (*self.size, self.channels)

    def read(self, source: ClipSource, omissions: Omissions | None = None) -> np.ndarray:
        """Return an aligned clip, holding a few full-size frames at a time.

        A long job passes ``omissions``, which takes the place of the log and lets the clip go on
        past a damaged frame.
        """
        name, own = str(source) if is_path(source) else "the clip", Omissions()
        try:
            with open_frames(source) as frames:
                clip = self._read(frames, own, skip_damaged=omissions is not None)
            for reason, misuse in _MISUSES.items():
                if own.frames[reason] >= max(len(clip), 1):
                    raise ClipError(misuse)
            if not len(clip):
                raise ClipError(f"no frame shows a walker ({'; '.join(own.lines()[:3])})")
        except (ClipError, OSError) as error:
            message = str(error)
            raise ClipError(message if name in message else f"{name}: {message}") from error
        if omissions is not None:
            omissions.add(own)
        for line in own.lines() if omissions is None else ():
            log.warning("%s: %s", name, line)
        return clip

    def try_read(self, source: ClipSource, omissions: Omissions) -> np.ndarray | None:
        """``read`` for a long job: an unreadable clip is noted, and gives None."""
        with omissions.skipping():
            return self.read(source, omissions)
        return None

    def align(self, mask: np.ndarray) -> np.ndarray | None:
        """``align_frame``, to this size and with this interpolation."""
        return align_frame(mask, self.size, area=self.area or self.alignment == "area")

    def fits(self, frame: np.ndarray) -> bool:
        """Say whether a frame has the size of an aligned one, perhaps cut narrower."""
        return frame.shape[0] == self.size[0] and frame.shape[1] <= self.size[1]

    def _read(self, frames: Frames, omissions: Omissions, *, skip_damaged: bool) -> np.ndarray:
        sample = _sample(frames)
        pixels = _sound_frames(frames, dict(sample), omissions, skip_damaged)
        shown = list(sample.values())
        if self.channels > 1 or (shown and all(map(self._is_noise, shown))):
            kept = self._as_maps(pixels, bit_depth(shown))
        else:
            masks = self._masks(pixels, interpret(shown), omissions.frames)
            if self.alignment == "clean":
                return self._clean(masks, omissions.frames)
            kept = map(self._as_published, masks)
        aligned = list(kept)
        omissions.frames += Counter({_BLANK: sum(frame is None for frame in aligned)})
        return np.array([frame for frame in aligned if frame is not None], np.uint8)

    def _is_noise(self, frame: np.ndarray) -> bool:
        """Recognise ``torch.rand`` at a model's own size, which people pass to try a model out."""
        if frame.ndim != 2 or not self.fits(frame) or frame[0].mean() < 0.3 * frame.max():
            return False
        white = frame > frame.max() / 2
        return bool(np.mean(white[1:] != white[:-1]) > 0.45)

    def _as_maps(
        self, frames: Iterable[np.ndarray], encoding: Encoding
    ) -> Iterator[np.ndarray | None]:
        for frame in map(encoding.to_bytes, frames):
            if frame.shape[2:] != self.frame_shape[2:]:
                raise ClipError(
                    f"expected frames with {self.channels} channels, got {list(frame.shape)}"
                )
            yield fit_width(frame, self.size[1]) if self.fits(frame) else self.align(frame)

    def _masks(
        self, frames: Iterable[np.ndarray], encoding: Encoding, dropped: Counter[str]
    ) -> Iterator[np.ndarray]:
        for mask in map(encoding.decode, frames):
            if self.alignment == "clean" and is_empty(mask):
                dropped[_BLANK] += 1
            elif self.alignment != "none" and is_photograph(mask):
                dropped[_PHOTOGRAPH] += 1
            else:
                yield mask

    def _as_published(self, mask: np.ndarray) -> np.ndarray | None:
        if self.alignment == "none" and len(mask) == self.size[0]:
            return fit_width(mask, self.size[1])
        # SUSTech1K's frames come cropped to the walker. A whole scene must not be squashed.
        cropped = self.alignment == "resize" and mask.shape[1] <= len(mask)
        if cropped and (not mask.any() or np.ptp(np.flatnonzero(mask.any(1))) > 0.7 * len(mask)):
            return cv2.resize(mask, self.size[::-1], interpolation=cv2.INTER_CUBIC)
        return self.align(mask)

    def _clean(self, masks: Iterator[np.ndarray], dropped: Counter[str]) -> np.ndarray:
        small: list[np.ndarray] = []
        for mask in masks:
            small.append(mask)
            if not self.fits(mask) or mask.shape != small[0].shape:
                break
        else:
            if not small or is_aligned(np.stack(small)):
                return np.array([fit_width(mask, self.size[1]) for mask in small], np.uint8)
        frames, facts = [], []
        for figure in map(find_figure, chain(small, masks)):
            if (frame := self.align(figure.mask)) is None:
                dropped[_BLANK] += 1
            else:
                frames.append(frame)
                facts.append(figure[1:])
        if not frames:
            return np.array([])
        present, alone = follow_walker(*np.array(facts).T)
        dropped += Counter({_BLANK: int((~present).sum()), _CROWDED: int((present & ~alone).sum())})
        return np.array(frames)[alone]


def _sample(frames: Frames) -> dict[int, np.ndarray]:
    """Read a few frames that show something, evenly spaced where the clip allows."""
    step = max(frames.length // _SAMPLED_FRAMES, 1)
    order = chain.from_iterable(
        range((step // 2 + offset) % step, frames.length, step) for offset in range(step)
    )

    def telling() -> Iterator[tuple[int, np.ndarray]]:
        for index in order:
            with suppress(DamagedFrameError):
                frame = frames.read(index)
                if is_telling(frame):
                    yield index, frame

    return dict(islice(telling(), _SAMPLED_FRAMES))


def _sound_frames(
    frames: Frames, decoded: dict[int, np.ndarray], omissions: Omissions, skip_damaged: bool
) -> Iterator[np.ndarray]:
    for index in range(frames.length):
        try:
            yield decoded.pop(index) if index in decoded else frames.read(index)
        except DamagedFrameError as error:
            if not skip_damaged:
                raise
            omissions.frames[_DAMAGED] += 1
            omissions.files.append(str(error))
