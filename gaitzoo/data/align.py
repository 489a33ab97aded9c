"""The field's standard alignment: fill the height, and centre the body's mass."""

import cv2
import numpy as np

SIZE = (64, 64)
_FAINTEST_SUM = 10_000  # Under 40 white pixels.


def align_frame(
    frame: np.ndarray, size: tuple[int, int] = SIZE, *, area: bool = False
) -> np.ndarray | None:
    """uint8 ``[H, W]`` or ``[H, W, C]`` -> ``size``, or None for a frame that the standard rejects.

    ``area`` is CCPG's variant, which averages as it shrinks and rejects only empty frames.
    """
    row_sums = cv2.reduce(frame.reshape(len(frame), -1), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0]
    if row_sums.sum() <= (0 if area else _FAINTEST_SUM):
        return None
    rows = np.flatnonzero(row_sums)
    body = frame[rows[0] : rows[-1] + 1]
    if not (width := int(size[0] * (body.shape[1] / body.shape[0]))):
        return None
    interpolation = cv2.INTER_AREA if area else cv2.INTER_CUBIC
    body = cv2.resize(body, (width, size[0]), interpolation=interpolation)
    centre = int(_centre_columns(body if body.ndim == 2 else body.max(2)))
    if centre == 0 and not area:
        return None
    return _columns(body, centre - size[1] // 2, size[1])


def fit_width(frame: np.ndarray, width: int) -> np.ndarray:
    """Pad or cut ``[H, W, ...]`` about its centre."""
    spare = frame.shape[1] - width
    return _columns(frame, int(spare / 2), width) if spare else frame


def is_aligned(masks: np.ndarray) -> bool:
    """Say whether most frames of ``[T, H, W]`` already fill the height and are centred."""
    filled, slack = masks.max(2) > 0, masks.shape[1] // 16
    margins = filled.argmax(1) + filled[:, ::-1].argmax(1)
    offsets = np.abs(_centre_columns(masks) - masks.shape[2] / 2)
    return bool(np.mean((margins <= slack) & (offsets <= slack)) > 0.5)


def _columns(frame: np.ndarray, first: int, width: int) -> np.ndarray:
    """Return ``width`` columns from ``first``, with zeros where they fall outside."""
    out = np.zeros((len(frame), width, *frame.shape[2:]), np.uint8)
    inside = frame[:, max(first, 0) : first + width]
    out[:, max(-first, 0) :][:, : inside.shape[1]] = inside
    return out


def _centre_columns(frames: np.ndarray) -> np.ndarray:
    """Find the first column at which the running sum passes half the total; 0 if none does."""
    running = frames.sum(-2, dtype=np.uint16 if frames.shape[-2] <= 256 else np.uint32).cumsum(-1)
    return (2 * running > running[..., -1:]).argmax(-1)
