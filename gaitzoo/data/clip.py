"""``read_clip``: masks in, one aligned clip out."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Union, get_args

import cv2
import numpy as np

from gaitzoo.data.align import SIZE, align_frame, is_aligned, to_square
from gaitzoo.data.masks import is_photograph, remove_specks, to_grey, to_mask
from gaitzoo.data.sources import raw_frames
from gaitzoo.errors import ClipError, DatasetError, unknown
from gaitzoo.files import StrPath

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

Alignment = Literal["clean", "exact", "area", "resize", "none"]
ClipSource = Union[StrPath, np.ndarray, "Tensor", Sequence[Any]]

_BLANK, _DAMAGED, _PHOTOGRAPH, _CROWDED = "blank", "damaged", "not a mask", "several large shapes"
#: What it means if most of a clip's frames are dropped for one of those reasons.
_MISUSES = {
    _PHOTOGRAPH: "these look like photographs; segment the walker first and save one mask a frame",
    _CROWDED: "most frames show several large shapes; give masks of one walker alone",
}


@dataclass
class Omissions:
    """What a job left out: frames counted by reason, and files and clips by name."""

    frames: Counter[str] = field(default_factory=Counter)
    files: list[str] = field(default_factory=list)
    clips: list[str] = field(default_factory=list)

    def add(self, *others: "Omissions") -> None:
        for other in others:
            self.frames.update(other.frames)
            self.files += other.files
            self.clips += other.clips

    def nothing_left(self) -> DatasetError:
        """Word the error for a job that had to skip every clip."""
        return DatasetError(
            f"none of the {len(self.clips)} clips could be read, such as {self.clips[0]}"
        )

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Note a clip that the body cannot read, and go on."""
        try:
            yield
        except ClipError as error:
            self.clips.append(str(error))

    def lines(self) -> list[str]:
        """Describe it all, one line for each count, file or clip."""
        return [
            *(f"dropped {count} frame(s): {reason}" for reason, count in self.frames.items()),
            *(f"skipped a frame: {message}" for message in self.files),
            *(f"skipped a clip: {message}" for message in self.clips),
        ]


def read_clip(source: ClipSource, *, alignment: Alignment = "clean") -> "Tensor":
    """Read one walk as an aligned uint8 clip ``[T, 64, 64]``.

    Blank frames are dropped, and counted in a log message. A damaged file is an error.

    Args:
        source: a folder of frames, a multi-frame image, a ``.npy``, an OpenGait ``.pkl``, an array
            or tensor ``[T, H, W]``, or a list of frames.
        alignment: ``"clean"`` takes masks in any encoding, removes specks, and lets an aligned
            clip pass through. The others prepare benchmarks as published: ``"exact"``, ``"area"``
            (CCPG), ``"resize"`` (SUSTech1K) and ``"none"`` (GREW).
    """
    import torch

    omissions = Omissions()
    frames = load_frames(source, alignment, omissions, skip_damaged=False)
    for line in omissions.lines():
        log.warning("%s: %s", _describe(source), line)
    return torch.from_numpy(frames)


def try_frames(source: ClipSource, alignment: Alignment, omissions: Omissions) -> np.ndarray | None:
    """Read a clip for a long job, which notes whatever is damaged in ``omissions`` and goes on."""
    with omissions.skipping():
        return load_frames(source, alignment, omissions, skip_damaged=True)
    return None


def load_frames(
    source: ClipSource, alignment: Alignment, omissions: Omissions, *, skip_damaged: bool
) -> np.ndarray:
    """Return uint8 ``[T, 64, 64]``, holding one full-size frame at a time."""
    if alignment not in get_args(Alignment):
        raise ValueError(unknown("alignment", alignment, get_args(Alignment)))
    own = Omissions()
    try:
        frames = _aligned(_masks(source, alignment, own, skip_damaged), alignment, own.frames)
        for reason, misuse in _MISUSES.items():
            if own.frames[reason] > len(frames):
                raise ClipError(misuse)
        if not len(frames):
            raise ClipError(f"no frame shows a walker ({'; '.join(own.lines()[:3])})")
    except (ClipError, OSError) as error:
        name, message = _describe(source), str(error)
        raise ClipError(message if message.startswith(name) else f"{name}: {message}") from error
    omissions.add(own)
    return frames


def _masks(
    source: ClipSource, alignment: Alignment, omissions: Omissions, skip_damaged: bool
) -> Iterator[np.ndarray]:
    in_memory = not isinstance(source, str | os.PathLike)
    for frame in raw_frames(source):
        if isinstance(frame, ClipError):
            if not skip_damaged:
                raise frame
            omissions.frames[_DAMAGED] += 1
            omissions.files.append(str(frame))
            continue
        mask = to_mask(frame) if alignment == "clean" else to_grey(frame)
        # A grey array of a model's own size is a clip, however soft augmentation has left it.
        trusted = alignment == "none" or (in_memory and frame.ndim == 2 and _model_sized(frame))
        if not trusted and is_photograph(mask):
            omissions.frames[_PHOTOGRAPH] += 1
        elif alignment in ("none", "resize") or mask.any():
            yield mask
        else:
            omissions.frames[_BLANK] += 1


def _aligned(
    masks: Iterator[np.ndarray], alignment: Alignment, dropped: Counter[str]
) -> np.ndarray:
    small: list[np.ndarray] = []
    for mask in masks:
        small.append(mask)
        if not _model_sized(mask) or mask.shape != small[0].shape:
            break
    else:
        if small and alignment == "clean" and is_aligned(clip := np.stack(small)):
            return to_square(clip)
    frames, areas = [], []
    for mask in chain(small, masks):
        body = remove_specks(mask) if alignment == "clean" else mask
        area = np.count_nonzero(body)
        if (frame := _align(body, alignment)) is None:
            dropped[_BLANK] += 1
        elif alignment == "clean" and np.count_nonzero(mask > 127) > 1.5 * area:
            dropped[_CROWDED] += 1  # Which of two large shapes is the walker would be a guess.
        else:
            frames.append(frame)
            areas.append(area)
    clip = np.array(frames, np.uint8)
    if alignment == "clean" and areas:  # Without the walker, a frame's largest blob is a speck.
        walker = np.array(areas) >= 0.05 * np.percentile(areas, 75)
        dropped += Counter({_BLANK: int((~walker).sum())})
        return clip[walker]
    return clip


def _align(mask: np.ndarray, alignment: Alignment) -> np.ndarray | None:
    if alignment == "resize":
        return cv2.resize(mask, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    if alignment == "none" and len(mask) == SIZE:
        return to_square(mask)
    return align_frame(mask, area=alignment == "area")


def _model_sized(frame: np.ndarray) -> bool:
    return frame.shape[0] == SIZE and frame.shape[1] <= SIZE


def _describe(source: ClipSource) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the clip"
