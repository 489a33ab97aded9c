"""What a real segmenter does to a walker."""

import cv2
import numpy as np
from numpy.random import Generator

from gaitzoo.synth.figure import Material

#: How often each material looks much like the background, at full damage.
_FAINT = {
    Material.TROUSERS: 0.22,
    Material.SHOES: 0.25,
    Material.SKIN: 0.25,
    Material.TOP: 0.3,
    Material.HAIR: 0.2,
    Material.BAG: 0.3,
}


def segment(painted: np.ndarray, random: Generator, damage: float) -> np.ndarray:
    """Painted materials ``[T, H, W]`` -> masks of 0 and 255, as by background subtraction.

    A material stands out from the background or not, for the whole walk, so holes persist.
    ``damage`` scales how often and how badly it goes wrong; 0 gives the exact outline.
    """
    if not damage:
        return (painted > Material.SHADOW).astype(np.uint8) * 255
    sheet = painted.reshape(-1, painted.shape[2])  # Frames have margins, so filters can take all.
    faintness = cv2.LUT(sheet, _faintness(random, damage))
    likeness = np.maximum(1 + 0.7 * _texture(painted.shape, random).reshape(sheet.shape), 0.2)
    seen = (sheet > 0) & (faintness * likeness < 0.5)
    masks = _roughen(seen, painted.shape[1], random, damage).reshape(painted.shape)
    if random.random() < 0.15 * damage:
        _occlude(masks, random)
    return masks


def _faintness(random: Generator, damage: float) -> np.ndarray:
    """Return a table of how like the background each material is. At 0.5, half of it is lost."""
    faintness = np.zeros(256, np.float32)
    for material, chance in _FAINT.items():
        if random.random() < chance * damage:
            faintness[material] = random.uniform(0.15, 0.6)
    shadow_shows = random.random() < 0.35 * damage
    faintness[Material.SHADOW] = random.uniform(0.2, 0.7) if shadow_shows else np.inf
    return faintness


def _roughen(seen: np.ndarray, height: int, random: Generator, damage: float) -> np.ndarray:
    """Fatten or thin the outline, make it ragged, and clean it up as segmenters do."""
    blur = random.uniform(0.5, 0.6 + height / 120)
    ragged = _noise(seen.shape, random.uniform(2, 6), random)
    ragged *= random.uniform(0.02, 0.02 + 0.13 * damage)
    # Hulls are drawn half a pixel too wide, which a level above one half takes back.
    level = np.clip(random.normal(0.6, 0.1) + ragged, 0.1, 0.95)
    masks: np.ndarray = cv2.GaussianBlur(seen.astype(np.float32), (0, 0), blur) > level
    masks = masks.astype(np.uint8) * 255
    for operation in random.permutation([cv2.MORPH_OPEN, cv2.MORPH_CLOSE]).tolist():
        if random.random() < 0.4:
            masks = cv2.morphologyEx(masks, operation, np.ones((3, 3), np.uint8))
    return masks


def _texture(shape: tuple[int, ...], random: Generator) -> np.ndarray:
    """``[T, H, W]``: a pattern on the clothes, plus a background that slides past, plus flicker."""
    length, height, width = shape
    grain, speed = height / random.uniform(5, 16), random.uniform(-0.035, 0.035) * height
    starts = np.rint(np.arange(length) * speed - min(speed * length, 0)).astype(int)
    scene = _noise((height, width + starts.max()), grain, random, stretch=random.uniform(1, 4))
    sliding = np.stack([scene[:, start : start + width] for start in starts])
    flicker = _noise((length * height, width), grain / 2, random).reshape(shape)
    return 0.6 * _noise((height, width), grain, random) + 0.7 * sliding + 0.35 * flicker


def _noise(
    shape: tuple[int, ...], grain: float, random: Generator, stretch: float = 1
) -> np.ndarray:
    """Smooth noise ``[H, W]`` of about unit spread, in blobs ``grain`` pixels high."""
    coarse = (int(shape[0] / grain) + 2, int(shape[1] / (grain * stretch)) + 2)
    knots = random.standard_normal(coarse, np.float32)
    return cv2.resize(knots, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _occlude(masks: np.ndarray, random: Generator) -> None:
    """Pass a post, a bench or a hedge in front of the walker."""
    length, height, width = masks.shape
    post = random.random() < 0.4
    top = 0 if post else int(random.uniform(0.55, 0.92) * height)
    half_width = height * (random.uniform(0.02, 0.08) if post else random.uniform(0.1, 0.5))
    passing, speed = random.uniform(0, length), random.choice([-0.03, 0.03]) * height
    centres = width / 2 + (np.arange(length) - passing) * speed
    masks[:, top:] *= (np.abs(np.arange(width) - centres[:, None]) > half_width)[:, None]
