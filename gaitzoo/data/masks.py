"""From whatever a segmenter saved to one white walker on black."""

import cv2
import numpy as np

from gaitzoo.errors import ClipError

_NOISE, _SOLID = 32, 192  # Grey levels below and above which a pixel is clearly one or the other.


def to_grey(frame: np.ndarray) -> np.ndarray:
    """Read ``[H, W]`` or ``[H, W, channels]`` as 8-bit grey and change nothing else."""
    frame = _to_uint8(frame)
    if frame.ndim == 2:
        return frame
    return frame[..., 0] if frame.shape[2] < 3 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def to_mask(frame: np.ndarray) -> np.ndarray:
    """Return uint8 ``[H, W]`` with the background at 0 and the walker at 255.

    The background is whichever colour fills the border, so any pair of colours will do.
    """
    frame = _to_uint8(frame)
    if frame.ndim == 3 and frame.shape[2] in (2, 4):
        alpha = frame[..., -1]
        frame = alpha if alpha.min() != alpha.max() else frame[..., :-1]
    planes = [frame] if frame.ndim == 2 else cv2.split(np.ascontiguousarray(frame))
    mask = _from_background(planes[0])
    for plane in planes[1:]:
        mask = np.maximum(mask, _from_background(plane))
    peak = int(mask.max())
    return cv2.convertScaleAbs(mask, alpha=255 / peak) if 0 < peak < _SOLID else mask


def is_photograph(mask: np.ndarray) -> bool:
    """Say whether a result of ``to_mask`` is mostly shades, as no silhouette is."""
    visible, solid = (int(np.count_nonzero(mask >= level)) for level in (_NOISE, _SOLID))
    return visible - solid > min(1.5 * solid, mask.size / 4)


def remove_specks(mask: np.ndarray) -> np.ndarray:
    """Binarise a mask, keeping its largest blob and the pieces that belong with it.

    Real masks fall apart at the neck, the waist and the ankles. A piece is kept if it is no mere
    speck and lies near the body, or if it is large and straight above or below it.
    """
    binary = cv2.threshold(mask, 127, 255, cv2.THRESH_BINARY)[1]
    left, top, width, height = cv2.boundingRect(binary)
    if not width:
        return binary
    region = binary[top : top + height, left : left + width]
    count, labels, stats, _ = cv2.connectedComponentsWithStats(region)
    if count > 2:
        kept = np.concatenate([[False], _belonging(stats[1:])])
        region *= kept.take(np.asarray(labels, np.intp))
    return binary


def _belonging(blobs: np.ndarray) -> np.ndarray:
    """``[blobs, (left, top, width, height, area)]`` -> which of them make up the walker."""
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


def _to_uint8(frame: np.ndarray) -> np.ndarray:
    if frame.dtype == np.uint8:
        return frame
    if frame.dtype == bool:
        return (frame.view(np.uint8) > 0).astype(np.uint8) * 255
    low, high = float(frame.min()), float(frame.max())
    if not (low >= -1e-3 and np.isfinite(high)):
        raise ClipError("masks hold negative values or NaN; threshold logits first: masks > 0")
    if frame.dtype.kind == "f" and high < 1.5:  # Probabilities: a faint frame holds nobody.
        scale = 255.0 if high > 0.5 else 0.0
    else:
        scale = 255 / max(high, 255)
    return np.rint(frame.astype(np.float32) * scale).clip(0, 255).astype(np.uint8)


def _from_background(plane: np.ndarray) -> np.ndarray:
    border = np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])
    if 2 * np.count_nonzero(border) < len(border):
        return plane
    level = np.median(border).round()
    if np.mean(np.abs(border - level) <= _NOISE / 4) < 0.7:
        return plane
    return cv2.absdiff(plane, np.full_like(plane, level))
