"""Embedding every clip under some paths, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaitzoo.data.clip import Alignment
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.sources import is_path, split_clips
from gaitzoo.data.tree import find_walks
from gaitzoo.distances import distance
from gaitzoo.errors import ClipError
from gaitzoo.files import StrPath, as_path, atomic_file
from gaitzoo.inference.gallery import Model
from gaitzoo.runtime import Embedder
from gaitzoo.runtime.footage import OneWalker


@dataclass(frozen=True)
class Embedded:
    """The clips that could be read, and what was left out.

    Attributes:
        people: each clip's first folder below the path that it was found under; else empty.
        lengths: each clip's frames.
        embeddings: ``[N, P, D]``.
    """

    names: list[str]
    people: list[str]
    lengths: list[int]
    embeddings: Tensor
    omissions: Omissions

    def at_least(self, frames: int) -> "Embedded":
        """Leave out the shorter clips, and note them."""
        self.omissions.clips += [
            f"{name} has {length} frame(s), and a walk needs {frames}"
            for name, length in zip(self.names, self.lengths, strict=True)
            if length < frames
        ]
        if not (rows := [row for row, length in enumerate(self.lengths) if length >= frames]):
            raise self.omissions.nothing_left()
        columns: list[list[Any]] = [self.names, self.people, self.lengths]
        names, people, lengths = ([column[row] for row in rows] for column in columns)
        return Embedded(names, people, lengths, self.embeddings[rows], self.omissions)

    def nearest(self) -> list[dict[str, str]]:
        """Return a table row for each clip, with the nearest other clip and its distance."""
        rows = []
        for start in range(0, len(self.names), 256):
            distances = distance(self.embeddings[start : start + 256], self.embeddings)
            distances.diagonal(start).fill_(torch.inf)
            for name, (apart, index) in zip(
                self.names[start:], zip(*distances.min(1), strict=True), strict=False
            ):
                match = (self.names[index], f"{apart:.4f}") if len(self.names) > 1 else ("-", "-")
                rows.append({"Clip": name, "Nearest": match[0], "Distance": match[1]})
        return rows

    def save(self, path: StrPath) -> None:
        """Write ``names``, ``people`` and ``embeddings`` to a ``.npz``, for its owner alone."""
        with atomic_file(path) as scratch, scratch.open("wb") as file:
            scratch.chmod(0o600)
            np.savez(
                file,
                names=np.array(self.names),
                people=np.array(self.people),
                embeddings=self.embeddings.float().numpy(force=True),
            )


def embed_paths(
    model: Model,
    paths: StrPath | Sequence[StrPath],
    *,
    alignment: Alignment | None = None,
    walker: OneWalker | None = None,
    progress: bool | None = None,
) -> Embedded:
    """Embed every clip in these files and folder trees, going on past damaged ones.

    ``walker`` says how to read the videos among ``paths``.
    """
    embedder, omissions = Embedder.of(model), Omissions()
    found: list[tuple[str, str, object]] = []
    source: Any
    for source in split_clips(paths):
        if not is_path(source):  # Frames, as from a shell's glob.
            found.append(
                (str(Path(source[0]).parent if len(source) > 1 else source[0]), "", source)
            )
        elif (path := as_path(source)).is_dir():
            for walk in find_walks(path, omissions):
                found.append((str(walk.path), walk.person if len(walk.key) > 1 else "", walk.path))
        else:
            found.append((str(path), "", (walker or OneWalker())(path)))
    reading = embedder.reading(alignment)
    names, people, sources = zip(*found, strict=True) if found else ((), (), ())
    return _embed_all(
        embedder,
        names,
        people,
        lambda i: reading.try_read(sources[i], omissions),
        omissions,
        progress,
    )


def embed_people(model: Model, dataset: GaitDataset, progress: bool | None = None) -> Embedded:
    """Embed every walk of a dataset, going on past damaged ones. Its ``names`` are the walks'."""
    embedder, omissions = Embedder.of(model), Omissions()
    omissions.add(dataset.omissions)
    dataset = dataset.read_by(embedder.preprocessing)
    names, people = zip(*((walk.name, walk.person) for walk in dataset.walks), strict=True)
    return _embed_all(
        embedder, names, people, lambda i: dataset.try_read(i, omissions), omissions, progress
    )


def _embed_all(
    embedder: Embedder,
    names: Sequence[str],
    people: Sequence[str],
    read: Callable[[int], np.ndarray | None],
    omissions: Omissions,
    progress: bool | None,
) -> Embedded:
    lengths, embeddings = embedder.embed_readable(range(len(names)), read, progress)
    if not lengths:
        raise ClipError(omissions.clips[0] if omissions.clips else "no clips were given")
    kept = [[column[index] for index in lengths] for column in (names, people)]
    return Embedded(kept[0], kept[1], list(lengths.values()), embeddings, omissions)
