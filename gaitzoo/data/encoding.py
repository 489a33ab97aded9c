"""What a clip's pixel values mean. ``interpret`` decides it, once a clip, for every route in."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from gaitzoo.errors import ClipError

PHOTOGRAPHS = "these look like photographs; segment the walker first and save one mask a frame"
_ENERGY_IMAGES = (
    "these have wide grey areas, as gait energy images (GEI), cut-out photographs and label maps "
    "saved as JPEG do; segment the walker, and save one mask a frame as PNG"
)
_FAINT, _SOLID = 32, 192  # Grey levels below and above which a pixel is clearly one or the other.
_SHADOW = 127  # As OpenCV's background subtractors mark it.
_MOST_LABELS = 64
_LEVELS = np.arange(256)
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Encoding:
    """The steps from a stored frame to a white walker on black.

    Attributes:
        scale: brings wider types to 0..255.
        inside: the rows and columns within a margin.
        alpha: the walker is in the last channel, not in the colours.
        background: its grey or its colour.
        table: from a pixel's contrast with the background to the mask; None changes nothing.
    """

    scale: float = 1.0
    inside: tuple[slice, slice] = field(default_factory=lambda: (slice(None), slice(None)))
    alpha: bool = False
    background: tuple[int, ...] = (0,)
    table: np.ndarray | None = None

    def decode(self, frame: np.ndarray) -> np.ndarray:
        """``[H, W]`` or ``[H, W, channels]`` -> uint8 ``[H', W']``."""
        planes = self.planes(frame)
        if any(self.background):
            levels = np.resize(self.background, max(len(planes), len(self.background))).tolist()
            planes = [
                cv2.absdiff(plane, np.full_like(plane, level))
                for plane, level in zip(planes * len(levels), levels, strict=False)
            ]
        contrast = planes[0] if len(planes) == 1 else np.maximum.reduce(planes)
        return contrast if self.table is None else cv2.LUT(contrast, self.table)

    def planes(self, frame: np.ndarray) -> list[np.ndarray]:
        """Return the channels that show the walker, each as uint8 ``[H', W']``."""
        pixels = self.to_bytes(frame[self.inside])
        if pixels.ndim == 2:
            return [pixels]
        planes = list(cv2.split(np.ascontiguousarray(pixels)))
        if len(planes) in (2, 4):
            return planes[-1:] if self.alpha else planes[:-1]
        return planes

    def to_bytes(self, frame: np.ndarray) -> np.ndarray:
        """Convert any type to uint8, and change nothing else."""
        if frame.dtype == np.uint8:
            return frame
        if frame.dtype == bool:
            return (frame.view(np.uint8) > 0).astype(np.uint8) * 255
        _peak(frame)
        rounding = np.rint if frame.dtype.kind == "f" else np.ceil  # No label may round to 0.
        return rounding(frame.astype(np.float32) * self.scale).clip(0, 255).astype(np.uint8)


def bit_depth(sample: Sequence[np.ndarray]) -> Encoding:
    """Decide the range of a clip's values alone: 0..1, 0..255 or 16 bits."""
    peak = max(map(_peak, sample), default=0)
    fractions = peak < 1.5 and any(frame.dtype.kind == "f" for frame in sample)
    return Encoding(scale=255 if fractions else 255 / max(peak, 255))


def interpret(sample: Sequence[np.ndarray], within: Encoding | None = None) -> Encoding:
    """Decide from some of a clip's frames which pixels are the walker.

    A white walker on black is left exactly as it is. Raises ClipError for what is not a mask.
    """
    encoding = within or bit_depth(sample)
    if not sample:
        return encoding
    opacities = [frame[encoding.inside][..., -1] for frame in sample if _has_alpha(frame)]
    encoding = replace(encoding, alpha=any(each.min() != each.max() for each in opacities))
    encoding = replace(encoding, background=_background(sample, encoding))
    contrasts = [encoding.decode(frame) for frame in sample]
    if within is None and (inside := _within_margin(contrasts)):
        return interpret(sample, Encoding(encoding.scale, inside))

    masks = [contrast for contrast in contrasts if not _is_picture(contrast)]
    if 2 * len(masks) <= len(contrasts):
        raise _not_masks(contrasts)
    counts = sum(map(_histogram, masks), np.zeros(256))
    if len(levels := np.flatnonzero(counts[1:]) + 1) <= 1:
        return replace(encoding, table=_stretch(levels[0]) if len(levels) else None)
    if len(levels) <= _MOST_LABELS and (table := _label_table(masks, levels)) is not None:
        return replace(encoding, table=table)
    probabilities = sample[0].dtype.kind == "f" and len(sample) > 1
    if probabilities and encoding.scale == 255 and levels[-1] <= 127:
        return replace(encoding, table=np.zeros(256, np.uint8))  # The segmenter saw nobody.

    # Soft or compressed edges. The brightest tenth of the walker may be overshoot.
    bright = counts * (levels[-1] / 2 < _LEVELS)
    white = np.searchsorted(bright.cumsum(), 0.9 * bright.sum())
    if (table := _stretch(white) if white < _SOLID else None) is not None:
        masks = [cv2.LUT(mask, table) for mask in masks]
    grey_areas = not probabilities and np.median(list(map(_grey_area, masks))) > 0.03
    if grey_areas or 2 * sum(map(is_photograph, masks)) > len(masks):
        raise _not_masks(contrasts)
    return replace(encoding, table=table)


def is_telling(frame: np.ndarray) -> bool:
    """Say whether a stored frame shows more than one colour and speckle, and so is worth a look."""
    differs = frame != frame[0, 0]
    differs = differs if differs.ndim == 2 else differs.any(2)
    return cv2.countNonZero(cv2.erode(differs.astype(np.uint8), _NEIGHBOURS)) > 3


def is_photograph(mask: np.ndarray) -> bool:
    """Say whether a decoded frame is mostly shades, as no silhouette is."""
    visible, solid = np.count_nonzero(mask >= _FAINT), np.count_nonzero(mask >= _SOLID)
    return bool(visible - solid > min(1.5 * solid, mask.size / 4))


def _peak(frame: np.ndarray) -> float:
    low, high = float(frame.min()), float(frame.max())
    if not (low >= -1e-3 and np.isfinite(high)):
        raise ClipError("masks hold negative values or NaN; threshold logits first: masks > 0")
    return high


def _has_alpha(frame: np.ndarray) -> bool:
    return frame.ndim == 3 and frame.shape[2] in (2, 4)


def _background(sample: Sequence[np.ndarray], encoding: Encoding) -> tuple[int, ...]:
    """Return the colour that fills the frames' borders, or black if none does."""
    borders = [
        np.stack([np.concatenate([p[0], p[-1], p[:, 0], p[:, -1]]) for p in encoding.planes(frame)])
        for frame in sample
    ]
    channels = max(map(len, borders))
    border = np.hstack([np.broadcast_to(each, (channels, each.shape[1])) for each in borders])
    if 2 * np.count_nonzero(border) < border.shape[1]:
        return (0,)
    colour = np.median(border, 1).round()
    alike = (np.abs(border - colour[:, None]) <= _FAINT / 4).all(0)
    return tuple(map(int, colour)) if alike.mean() >= 0.6 else (0,)


def _within_margin(contrasts: list[np.ndarray]) -> tuple[slice, slice] | None:
    """Find a rectangle that stands out in every frame: a letterboxed, plotted or padded picture."""
    box = left, top, width, height = cv2.boundingRect(contrasts[0])
    if width * height < contrasts[0].size / 10 or (height, width) == contrasts[0].shape:
        return None
    inside = slice(top, top + height), slice(left, left + width)
    for contrast in contrasts:
        picture = contrast[inside]
        if cv2.boundingRect(contrast) != box:
            return None
        if np.concatenate([picture[0], picture[-1], *picture.T[[0, -1]]]).astype(bool).mean() < 0.8:
            return None
    return inside if min(width, height) > 32 else None


def _histogram(plane: np.ndarray) -> np.ndarray:
    return cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel()


def _is_picture(contrast: np.ndarray) -> bool:
    """``is_photograph``, for a frame that may yet turn out to hold labels or a faint mask."""
    if contrast.max() < _SOLID or not is_photograph(contrast):
        return False
    return bool(np.count_nonzero(_histogram(contrast)) > _MOST_LABELS)


def _stretch(white: int | np.integer) -> np.ndarray | None:
    return None if white == 255 else (_LEVELS * 255 / white).round().clip(0, 255).astype(np.uint8)


def _label_table(masks: list[np.ndarray], levels: np.ndarray) -> np.ndarray | None:
    """Return the table for body-part labels or a subtractor's shadows; None for soft edges."""
    peak = levels[-1]
    if peak >= _MOST_LABELS and levels[-2] == peak - 1:  # Lossy compression.
        return None
    subtractor = levels.tolist() == [_SHADOW, 255]
    lesser, flat, above, lying = 0, 0, 0, 0
    for mask in masks:
        low, high = cv2.erode(mask, _NEIGHBOURS), cv2.dilate(mask, _NEIGHBOURS)
        dim = (low > 0) & (mask < peak)
        region = (dim & (low == high)).astype(np.uint8)
        lesser, flat = lesser + int(dim.sum()), flat + cv2.countNonZero(region)
        _, top, width, height = cv2.boundingRect(region)
        _, body_top, _, body_height = cv2.boundingRect((low == peak).astype(np.uint8))
        above += height > 0 and top + height / 2 < body_top
        lying += width > height and top > body_top + body_height / 2
    two_levels = len(levels) == 2 and peak == 255
    if 2 * above <= len(masks) and (subtractor or (two_levels and 2 * lying > len(masks))):
        return np.where(levels[0] == _LEVELS, 0, _LEVELS).astype(np.uint8)
    return _stretch(1) if flat > 0.25 * lesser else None


def _grey_area(mask: np.ndarray) -> float:
    """Measure the faint regions that are no soft edge of the body, as a share of the body."""
    body = (mask > 127).astype(np.uint8)
    reach = 2 * max(cv2.boundingRect(body)[3] // 32, 2) + 1
    away = cv2.dilate(body, np.ones((reach, reach), np.uint8)) == 0
    faint = cv2.erode(mask, _NEIGHBOURS) >= _FAINT
    return int((faint & away).sum()) / max(cv2.countNonZero(body), 1)


def _not_masks(contrasts: list[np.ndarray]) -> ClipError:
    on_plain_ground = np.mean([np.mean(contrast < _FAINT / 4) for contrast in contrasts]) > 0.3
    return ClipError(_ENERGY_IMAGES if on_plain_ground else PHOTOGRAPHS)
