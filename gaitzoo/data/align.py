"""The field's standard alignment: fill the height, and centre the body's mass."""

import cv2
import numpy as np

SIZE = 64
_FAINTEST_SUM = 10_000  # Under 40 white pixels.


def align_frame(mask: np.ndarray, *, area: bool = False) -> np.ndarray | None:
    """uint8 ``[H, W]`` -> ``[64, 64]``, or None for a frame that the standard rejects.

    ``area`` is CCPG's variant, which averages as it shrinks and rejects only empty frames.
    """
    row_sums = cv2.reduce(mask, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0]
    if row_sums.sum() <= (0 if area else _FAINTEST_SUM):
        return None
    rows = np.flatnonzero(row_sums)
    body = mask[rows[0] : rows[-1] + 1]
    width = int(SIZE * (body.shape[1] / body.shape[0]))
    if not width:
        return None
    body = cv2.resize(
        body, (width, SIZE), interpolation=cv2.INTER_AREA if area else cv2.INTER_CUBIC
    )
    centre = int(_centre_columns(body))
    if centre == 0 and not area:
        return None
    return columns_from(body, centre - SIZE // 2)


def columns_from(frames: np.ndarray, first: int) -> np.ndarray:
    """Return 64 columns of ``[..., H, W]``, with zeros where they fall outside."""
    square = np.zeros((*frames.shape[:-1], SIZE), np.uint8)
    inside = frames[..., max(first, 0) : first + SIZE]
    square[..., max(-first, 0) :][..., : inside.shape[-1]] = inside
    return square


def to_square(frames: np.ndarray) -> np.ndarray:
    """Pad or cut ``[..., 64, W]`` about its centre to 64 columns."""
    return columns_from(frames, int((frames.shape[-1] - SIZE) / 2))


def is_aligned(clip: np.ndarray) -> bool:
    """Say whether most frames of ``[T, 64, W]`` already fill the height and are centred."""
    filled = clip.max(2) > 0
    margins = filled.argmax(1) + filled[:, ::-1].argmax(1)
    offsets = np.abs(_centre_columns(clip) - clip.shape[2] / 2)
    return bool(np.mean((margins <= 4) & (offsets <= 4)) > 0.5)


def _centre_columns(frames: np.ndarray) -> np.ndarray:
    """Find the first column at which the running sum passes half the total; 0 if none does."""
    running = frames.sum(-2, dtype=np.uint16).cumsum(-1)
    return (2 * running > running[..., -1:]).argmax(-1)
