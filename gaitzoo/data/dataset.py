"""A folder of people as a PyTorch dataset."""

import copy
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from gaitzoo.data.align import SIZE
from gaitzoo.data.clip import Preprocessing
from gaitzoo.data.folder import PeopleFolder, Split
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.packed import load_packed
from gaitzoo.data.sampling import Draw, FrameSampler
from gaitzoo.data.tree import Walk
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.files import StrPath

log = logging.getLogger(__name__)


class GaitDataset(Dataset[tuple[Tensor, int]]):
    """Reads a ``<person>/.../<sequence>`` tree of mask folders or clip files, lazily.

    An item is an aligned uint8 clip ``[T, H, W]`` and its person's index in ``people``.
    ``omissions`` names the paths in the tree that belong to no walk.

    Args:
        split: keep that side of the partition or benchmark. With neither, it keeps everyone.
        dataset: a benchmark's name, for its layout, alignment and split. ``prepare`` records it.
        partition: an OpenGait partition file; the default is ``partition.json`` in ``root``.
        frames: picks the frames of each item; the default is all of them.
        size, channels: as for ``read_clip``.
        allow_missing: go on although the partition names people who are not on disk.
        cache_bytes: how much to keep of the clips that had to be aligned, in each process.
    """

    #: What an objective is given for each walk in place of its person's index, if anything.
    targets: dict[Walk, Any] | None = None

    def __init__(
        self,
        root: StrPath,
        *,
        split: Split | None = None,
        dataset: str | None = None,
        partition: StrPath | None = None,
        frames: FrameSampler | None = None,
        size: tuple[int, int] = SIZE,
        channels: int = 1,
        allow_missing: bool = False,
        cache_bytes: int = 2**30,
    ) -> None:
        if split not in (None, "train", "test"):
            raise ValueError(f"split must be 'train', 'test' or None, got {split!r}")
        self._folder = folder = PeopleFolder(root, dataset, partition)
        self.root, self.benchmark, self.partition = folder.root, folder.benchmark, folder.partition
        self.omissions, self.frames = folder.omissions, frames
        self.preprocessing = Preprocessing(size=size, channels=channels)
        self._cache = _ClipCache(cache_bytes)
        self._hold(folder.side(split, allow_missing) if split else folder.walks)

    def __len__(self) -> int:
        return len(self.walks)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        omissions = Omissions()
        clip = self.read(index, omissions)
        for message in omissions.files:
            log.warning("skipped a frame: %s", message)
        if self.frames is not None:
            seed = index.seed if isinstance(index, Draw) else int(torch.randint(2**62, ()))
            clip = clip[self.frames(len(clip), np.random.default_rng(seed))]
        return torch.from_numpy(np.array(clip)), self.labels[index]

    def read(self, index: int, omissions: Omissions) -> np.ndarray:
        """Return a whole walk ``[T, H, W]``, not to be written to, and note what it lacks."""
        walk = self.walks[index]
        if self._folder.prepared and walk.path.suffix == ".npy":
            mapped = load_packed(walk.path)
            if mapped.dtype == np.uint8 and mapped.shape[1:] == self.preprocessing.frame_shape:
                return mapped
        key = walk.path, self._folder.preprocessing(walk, self.preprocessing)
        if (cached := self._cache.clips.get(key)) is None:
            own = Omissions()
            self._cache.offer(key, cached := (key[1].read(walk.path, own), own))
        omissions.add(cached[1])
        return cached[0]

    def try_read(self, index: int, omissions: Omissions) -> np.ndarray | None:
        """``read`` for a long job: an unreadable walk is noted, and gives None."""
        with omissions.skipping():
            return self.read(index, omissions)
        return None

    def select(self, people: Collection[str]) -> Self:
        """Return these people alone, labelled afresh."""
        if absent := (people := set(people)) - set(self.people):
            raise DatasetError(f"{self.root} has no {name_some(sorted(absent))}")
        return self.subset([walk for walk in self.walks if walk.person in people])

    def subset(self, walks: list[Walk]) -> Self:
        """Return these walks alone, labelled afresh."""
        subset = copy.copy(self)
        subset._hold(walks)
        return subset

    def read_by(self, preprocessing: Preprocessing) -> Self:
        """Return the same walks, read as a model needs them."""
        twin = copy.copy(self)
        twin.preprocessing = preprocessing
        return twin

    def _hold(self, walks: list[Walk]) -> None:
        if not walks:
            raise DatasetError(f"{self.root} has no walks for the people asked for")
        self.walks = walks
        self.people = sorted({walk.person for walk in walks})
        label = {person: index for index, person in enumerate(self.people)}
        self.labels = [label[walk.person] for walk in walks]


class _ClipCache:
    """Keeps the first clips that fit. Draws are uniform, so eviction would gain nothing."""

    def __init__(self, capacity: int) -> None:
        self.capacity = self.room = capacity
        self.clips: dict[tuple[Path, Preprocessing], tuple[np.ndarray, Omissions]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.capacity,)  # A spawned worker starts empty, not with a copy.

    def offer(self, key: tuple[Path, Preprocessing], read: tuple[np.ndarray, Omissions]) -> None:
        if read[0].nbytes <= self.room:
            self.clips[key], self.room = read, self.room - read[0].nbytes
