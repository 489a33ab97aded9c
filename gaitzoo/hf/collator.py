"""Batches for ``transformers.Trainer``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaitzoo.data.augment import Augment
from gaitzoo.data.sampling import FrameSampler, pad_clips


@dataclass(frozen=True)
class Collator:
    """Joins a ``GaitDataset``'s items, or dicts of aligned ``clips`` and ``labels``.

    Attributes:
        frames: how many to take from each clip, in a row; None pads whole clips.
    """

    frames: int | None = 16
    augment: Augment | None = None

    def __call__(self, items: Sequence[Any]) -> dict[str, Tensor]:
        random, pairs = np.random.default_rng(int(torch.randint(2**62, ()))), []
        for item in items:
            clip, label = (item["clips"], item["labels"]) if isinstance(item, Mapping) else item
            clip = torch.as_tensor(clip)
            if self.frames:
                clip = clip[FrameSampler(self.frames)(len(clip), random)]
            pairs.append((clip, int(label)))
        clips, lengths, labels = pad_clips(pairs)
        batch = {"clips": self.augment(clips) if self.augment else clips, "labels": labels}
        return batch if self.frames else batch | {"lengths": lengths}
