"""Other people's PyTorch datasets, seen as a ``GaitDataset``."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaitzoo.data.clip import Preprocessing
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.sampling import Draw
from gaitzoo.data.sources import is_path
from gaitzoo.data.tree import Walk
from gaitzoo.errors import DatasetError


def open_dataset(data: Any, **folder_options: Any) -> GaitDataset:
    """Open a folder with ``GaitDataset``'s options, or take a dataset as it is."""
    if is_path(data):
        return GaitDataset(data, **folder_options)
    if folder_options.get("partition") or folder_options.get("dataset"):
        raise ValueError("a partition and a benchmark's name go with a folder, not with a dataset")
    return data if isinstance(data, GaitDataset) else WrappedDataset(data)


class WrappedDataset(GaitDataset):
    """Items ``(clip, person)``, where a clip is whatever ``read_clip`` takes.

    Nothing is cached, so the dataset's own random augmentation works. It is seeded by each draw.
    """

    def __init__(self, items: Any) -> None:
        self.items, self.root = items, Path(type(items).__name__)
        if not (hasattr(items, "__getitem__") and hasattr(items, "__len__")):
            raise DatasetError(
                f"expected a folder, or a dataset with a length and indices; got {self.root}"
            )
        self.benchmark = self.partition = self.frames = None
        self.omissions, self.preprocessing = Omissions(), Preprocessing()
        given = [_plain(self._item(index, index)[1]) for index in range(len(items))]
        walks = [Walk((str(label), str(index)), self.root) for index, label in enumerate(given)]
        self._hold(walks)
        if all(isinstance(label, Real) for label in given):
            self.targets = dict(zip(walks, given, strict=True))

    def read(self, index: int, omissions: Omissions) -> np.ndarray:
        own = int(self.walks[index].key[1])
        clip = self._item(own, index.seed if isinstance(index, Draw) else own)[0]
        return self.preprocessing.read(clip, omissions)

    def _item(self, index: int, seed: int) -> Any:
        with _seeded(seed):
            item = self.items[index]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise DatasetError(
                f"an item of {self.root} must be (clip, person), got {type(item).__name__}"
            )
        return item


def _plain(label: Any) -> Any:
    if isinstance(label, Tensor | np.ndarray | np.generic):
        if np.prod(label.shape) != 1:
            raise DatasetError(f"a label is one name or number, got the shape {list(label.shape)}")
        return label.item()
    return label


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
