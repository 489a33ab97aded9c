"""Recognising a walk by its frames, whatever it is called and wherever it is kept."""

import base64
from collections.abc import Iterable

import numpy as np
import xxhash

_KEPT = 3


def frame_hashes(clip: np.ndarray) -> np.ndarray:
    """Hash each distinct outline of an aligned clip ``[T, H, W, ...]``, in ascending order."""
    height, width = clip.shape[1:3]
    # The middle alone, which is the same whether or not the sides were cut off.
    middle = clip[:, :, max(width // 2 - height // 4, 0) : width // 2 + height // 4]
    outlines = np.packbits(middle.reshape(len(clip), -1) > 127, 1)
    # Frames that are nearly all of one colour occur in anybody's walks.
    share = np.bitwise_count(outlines).mean(1) / 8
    telling = outlines[(share > 0.01) & (share < 0.8)]
    return np.unique(np.array([xxhash.xxh3_64_intdigest(row) for row in telling], np.uint64))


def signature(hashes: np.ndarray) -> np.ndarray:
    """Pick a few of a walk's ``frame_hashes``. They reveal neither a name nor a silhouette."""
    return hashes[:_KEPT].copy()


class Signatures:
    """The signatures of some walks, from and to the text that travels with weights."""

    def __init__(self, text: str = "", more: Iterable[np.ndarray] = ()) -> None:
        stored = np.frombuffer(base64.b64decode(text), "<u8")
        self.hashes = np.unique(np.concatenate([stored, *more]))

    def __str__(self) -> str:
        return base64.b64encode(self.hashes.astype("<u8").tobytes()).decode()

    def __bool__(self) -> bool:
        return bool(len(self.hashes))

    def __contains__(self, hashes: np.ndarray) -> bool:
        """Say whether the walk with these ``frame_hashes``, or a part of it, is among them."""
        if not self or not len(hashes):
            return False
        nearest = self.hashes[np.searchsorted(self.hashes, hashes) % len(self.hashes)]
        return bool(np.count_nonzero(nearest == hashes) >= min(2, len(hashes)))
