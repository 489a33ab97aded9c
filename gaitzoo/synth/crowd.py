"""Very many walkers, each glimpsed a few times, for pretraining."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.random import Generator

from gaitzoo.data.manifest import claim_folder
from gaitzoo.files import write_array
from gaitzoo.synth.strides import Stride, digest
from gaitzoo.synth.walkers import RATE, RENDERER, Walker
from gaitzoo.workers import in_parallel

#: Pairs of neighbouring frames, spread over a stride, teach more than as many frames in a row.
WALKS, PAIRS = 4, 4
PEOPLE_IN_FILE = 50
_DAMAGE = (0.02, 0.15, 0.4, 0.8)


@dataclass(frozen=True)
class Crowd:
    """Rendered people in a folder. Each depends on the seed and their number alone.

    ``crowd[number]`` is a record of ``clips`` ``[WALKS, 2 PAIRS, *size]``, the ``joints`` and
    ``views`` of those walks, and the person's ``traits``.
    """

    folder: Path
    subjects: dict[str, list[Stride]]
    size: tuple[int, int]
    seed: int

    def __getitem__(self, person: int) -> np.void:
        file, row = divmod(person, PEOPLE_IN_FILE)
        record, start = self._layout
        return np.fromfile(self._path(file), record, 1, offset=start + row * record.itemsize)[0]

    def traits(self, people: int) -> np.ndarray:
        """``[people, D]``."""
        files = (np.load(self._path(file), mmap_mode="r") for file in self._files(people))
        return np.concatenate([np.array(file["traits"]) for file in files])[:people]

    def claim(self) -> None:
        """Take the folder, which must be new or hold this same crowd."""
        facts = {"motions": digest(self.subjects), "seed": self.seed, "renderer": RENDERER}
        claim_folder(self.folder, dataset=None, rendered=facts | {"crowd": list(self.size)})

    def missing(self, people: int) -> list[int]:
        """Number the files that the first so many people still need."""
        return [file for file in self._files(people) if not self._path(file).exists()]

    def render(self, files: list[int], workers: int) -> Iterator[None]:
        """Write these files, and yield after each."""
        return in_parallel(self._write, ((file,) for file in files), workers)

    @cached_property
    def _layout(self) -> tuple[np.dtype, int]:
        """Every file's record and header size. Parsing a header takes longer than a record."""
        first = np.load(self._path(0), mmap_mode="r")
        return first.dtype, first.offset

    def _files(self, people: int) -> range:
        return range(-(-people // PEOPLE_IN_FILE))

    def _path(self, file: int) -> Path:
        return self.folder / f"{file:06}.npy"

    def _write(self, file: int) -> None:
        random = np.random.default_rng([self.seed, file])
        walkers = Walker.draw(random, list(self.subjects.values()), PEOPLE_IN_FILE)
        people = [self._film(walker, random) for walker in walkers]
        layout = [(name, value.dtype, value.shape) for name, value in people[0].items()]
        write_array(self._path(file), np.array([tuple(p.values()) for p in people], layout))

    def _film(self, walker: Walker, random: Generator) -> dict[str, np.ndarray]:
        walks = []
        for _ in range(WALKS):
            gap = RATE * walker.gait.usual.seconds * random.uniform(0.13, 0.37)
            times = (gap * np.arange(PAIRS)[:, None] + [0, 1]).ravel()
            walks.append(walker.walk(random, times, random.choice(_DAMAGE), self.size))
        return {
            "clips": np.array([walk.clip for walk in walks]),
            "joints": np.array([walk.joints for walk in walks], np.float32),
            "views": np.array([walk.view for walk in walks], np.float32),
            "traits": walker.traits().astype(np.float32),
        }
