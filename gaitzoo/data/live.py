"""Aligning masks as they come, with no look at later ones."""

from collections import deque
from typing import Any

import numpy as np

from gaitzoo.data.align import fit_width, is_aligned
from gaitzoo.data.clip import Preprocessing
from gaitzoo.data.encoding import Encoding, interpret, is_photograph, is_telling
from gaitzoo.data.masks import find_figure, follow_walker, is_empty
from gaitzoo.data.sources import as_frame

_REMEMBERED = 100


class LiveReader:
    """``read_clip``'s ``"clean"`` alignment, judging each frame by those before it."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        self._encoding: Encoding | None = None
        self._aligned_lead = 0  # How many more frames came aligned than not.
        self._figures: deque[tuple[int, ...]] = deque(maxlen=_REMEMBERED)

    def read(self, item: Any) -> np.ndarray | None:
        """Return an aligned frame, or None if this one does not show the walker alone."""
        frame, reading = as_frame(item), self.preprocessing
        if reading.channels > 1:
            return reading.read([frame])[0] if frame.any() else None
        if self._encoding is None and not is_telling(frame):
            return None
        encoding = self._encoding or interpret([frame])
        mask = encoding.decode(frame)
        if is_photograph(mask) or is_empty(mask):
            return None
        if reading.fits(mask):
            self._aligned_lead += 1 if is_aligned(mask[None]) else -1
            if self._aligned_lead > 0:
                self._encoding = encoding
                return fit_width(mask, reading.size[1]).copy()  # Cameras reuse their buffers.
        figure = find_figure(mask)
        if (aligned := reading.align(figure.mask)) is None:
            return None
        self._encoding = encoding
        self._figures.append(figure[1:])
        return aligned if follow_walker(*np.array(self._figures).T)[1][-1] else None
