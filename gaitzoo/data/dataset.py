"""A folder of people as a PyTorch dataset."""

import copy
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from gaitzoo.data.align import SIZE
from gaitzoo.data.benchmarks import Benchmark, find_benchmark
from gaitzoo.data.clip import Omissions, load_frames
from gaitzoo.data.partition import Partition
from gaitzoo.data.preparation import PARTITION, alignment_of, people_walks, read_manifest
from gaitzoo.data.sampling import Draw, FrameSampler
from gaitzoo.data.sources import load_packed
from gaitzoo.data.tree import Walk
from gaitzoo.errors import ClipError, DatasetError, name_some
from gaitzoo.files import StrPath

log = logging.getLogger(__name__)

Split = Literal["train", "test"]


class GaitDataset(Dataset[tuple[Tensor, int]]):
    """Reads ``<person>/.../<sequence>`` trees of mask folders, ``.npy`` or ``.pkl``, lazily.

    An item is an aligned uint8 clip ``[T, 64, 64]`` and its person's index in ``people``.

    Args:
        split: keep that side of the partition or benchmark. With neither, it keeps everyone.
        dataset: a benchmark's name, for its layout, alignment and split. ``prepare`` records it.
        partition: an OpenGait partition file; the default is ``partition.json`` in ``root``.
        frames: picks the frames of each item; the default is all of them.
        allow_missing: go on although the partition names people who are not on disk.
        cache_bytes: how much to keep of the clips that had to be aligned, in each process.
    """

    def __init__(
        self,
        root: StrPath,
        *,
        split: Split | None = None,
        dataset: str | None = None,
        partition: StrPath | None = None,
        frames: FrameSampler | None = None,
        allow_missing: bool = False,
        cache_bytes: int = 2**30,
    ) -> None:
        if split not in (None, "train", "test"):
            raise ValueError(f"split must be 'train', 'test' or None, got {split!r}")
        self.root, self.frames = Path(root).expanduser(), frames
        self.benchmark, self.prepared = _recognise(self.root, dataset)
        if partition is None and (self.root / PARTITION).exists():
            partition = self.root / PARTITION
        self.partition = Partition.read(partition) if partition else None
        self._cache = _ClipCache(cache_bytes)
        walks = people_walks(self.root, self.benchmark)
        if split:
            chosen = self._side(split, {walk.person for walk in walks}, allow_missing)
            walks = [walk for walk in walks if walk.person in chosen]
        self._hold(walks)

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
        """Return a whole walk ``[T, 64, 64]``, not to be written to, and note what it lacks."""
        walk = self.walks[index]
        if self.prepared:
            clip = load_packed(walk.path) if walk.path.is_file() else None
            if (
                clip is None
                or clip.dtype != np.uint8
                or clip.shape[1:] != (SIZE, SIZE)
                or not len(clip)
            ):
                raise ClipError(f"{walk.path} is missing, or is not a clip that `prepare` wrote")
            return clip
        if (clip := self._cache.clips.get(walk.path)) is None:
            clip = load_frames(
                walk.path, alignment_of(walk, self.benchmark), omissions, skip_damaged=True
            )
            self._cache.offer(walk.path, clip)
        return clip

    def try_read(self, index: int, omissions: Omissions) -> np.ndarray | None:
        """``read`` for a long job: an unreadable walk is noted, and gives None."""
        with omissions.skipping():
            return self.read(index, omissions)
        return None

    def select(self, people: Collection[str]) -> Self:
        """Return these people alone, labelled afresh."""
        if absent := set(people) - set(self.people):
            raise DatasetError(f"{self.root} has no {name_some(sorted(absent))}")
        return self.subset([walk for walk in self.walks if walk.person in people])

    def subset(self, walks: list[Walk]) -> Self:
        """Return these walks alone, labelled afresh."""
        subset = copy.copy(self)
        subset._hold(walks)
        return subset

    def _hold(self, walks: list[Walk]) -> None:
        if not walks:
            raise DatasetError(f"{self.root} has no walks for the people asked for")
        self.walks = walks
        self.people = sorted({walk.person for walk in walks})
        label = {person: index for index, person in enumerate(self.people)}
        self.labels = [label[walk.person] for walk in walks]

    def _side(self, split: Split, on_disk: set[str], allow_missing: bool) -> set[str]:
        if self.partition:
            named = getattr(self.partition, split)
            if missing := [person for person in named if person not in on_disk]:
                message = (
                    f"the partition names {len(missing)} people who are not in {self.root}: "
                    f"{name_some(missing, 20)}"
                )
                if not allow_missing:
                    raise DatasetError(f"{message}. To go on without them, pass --allow-missing")
                log.warning(message)
            return set(named)
        if self.benchmark is None:
            return on_disk
        if (is_training := self.benchmark.is_training) is None:
            raise DatasetError(
                f"{self.benchmark.name} lists its split in a JSON file; pass it as --partition"
            )
        return {person for person in on_disk if is_training(person) == (split == "train")}


class _ClipCache:
    """Keeps the first clips that fit. Draws are uniform, so eviction would gain nothing."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.clips: dict[Path, np.ndarray] = {}

    def offer(self, path: Path, clip: np.ndarray) -> None:
        if clip.nbytes <= self.room:
            self.clips[path], self.room = clip, self.room - clip.nbytes


def _recognise(root: Path, dataset: str | None) -> tuple[Benchmark | None, bool]:
    """Return a folder's benchmark, if it has one, and whether ``prepare`` wrote the folder."""
    benchmark = find_benchmark(dataset) if dataset else None
    if (manifest := read_manifest(root)) is None:
        return benchmark, False
    if not manifest.get("complete"):
        raise DatasetError(f"`gaitzoo prepare` has not finished {root}; run it again to go on")
    recorded = manifest.get("dataset")
    if benchmark and benchmark.name != recorded:
        raise DatasetError(
            f"{root} was prepared as {recorded or 'own data, with specks removed'}, not as "
            f"{benchmark.name}; prepare it again with --dataset {benchmark.name}"
        )
    return find_benchmark(recorded) if recorded else None, True
