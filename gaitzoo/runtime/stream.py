"""Embedding one walker while the masks still come."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaitzoo.data.clip import Preprocessing
from gaitzoo.data.live import LiveReader
from gaitzoo.errors import ClipError
from gaitzoo.layers.frames import fit_frames
from gaitzoo.models import SilLang
from gaitzoo.models.backbone import FrameRule
from gaitzoo.models.gaitgl import TileShortClips
from gaitzoo.runtime.engine import Engine

#: Frames that enter the stages together. Shorter clips go whole, as some models tile them.
_CHUNK = 8
_UNKNOWN_LENGTH = 2**30


class Stream:
    """One walker's masks, from ``Embedder.stream``. ``len`` counts the frames that it embeds.

    Where the model's reach is finite, it keeps no frame, and neither ``push`` nor ``embedding``
    costs more as the walk goes on. Otherwise, and with ``last``, ``embedding`` runs the model on
    the frames that it keeps.
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        embed_aligned: Callable[[list[np.ndarray]], Tensor],
        engine: Engine | None,
        last: int | None,
    ) -> None:
        if last is not None and last < 1:
            raise ValueError(f"last must be at least 1, got {last}")
        self._reader, self._embed_aligned = LiveReader(preprocessing), embed_aligned
        self._frames: deque[np.ndarray] = deque(maxlen=last)
        self._passed = 0
        self._engine = engine if last is None and _is_incremental(engine) else None
        self._pipeline = self._engine and self._engine.route and self._engine.route.start(0)

    def __len__(self) -> int:
        return self._passed + len(self._frames)

    def push(self, mask: Any) -> bool:
        """Take the next mask ``[H, W]``, and say whether it showed the walker and was kept."""
        if (frame := self._reader.read(mask)) is None:
            return False
        if self._engine and self._pipeline and len(self._frames) == _CHUNK:
            with self._engine.computing():
                self._pipeline.push(self._waiting(self._engine), _UNKNOWN_LENGTH)
            self._frames.clear()
            self._passed += _CHUNK
        self._frames.append(frame)
        return True

    def embedding(self) -> Tensor:
        """``[P, D]``: what ``embed`` gives for the frames that were kept."""
        if not self._frames:
            raise ClipError("no frame of this stream has shown a walker yet")
        if not (self._passed and self._engine and self._engine.route and self._pipeline):
            return self._embed_aligned([np.stack(self._frames)])[0]
        with self._engine.computing():
            ending = self._pipeline.fork()
            ending.push(self._waiting(self._engine), 0)
            return self._engine.checked(self._engine.route.finish(ending.pooling.result(), None))[0]

    def _waiting(self, engine: Engine) -> Tensor:
        clip = torch.from_numpy(np.stack(self._frames))[None].to(engine.device)
        return engine.enter(fit_frames(clip, engine.twin.input_size, engine.twin.in_chans))


def _is_incremental(engine: Engine | None) -> bool:
    if engine is None or engine.route is None or isinstance(engine.twin, SilLang):
        return False
    every_frame = type(engine.twin.frame_rule) in (FrameRule, TileShortClips)
    return every_frame and all(step.reach for step in engine.route.steps)
