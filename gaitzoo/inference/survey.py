"""Embedding a dataset, while noting whom the model has seen before."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gaitzoo import distributed
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.signatures import Signatures, frame_hashes
from gaitzoo.data.tree import Walk
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.runtime import Embedder


@dataclass(frozen=True)
class Survey:
    """The walks that could be read.

    Attributes:
        kept: their indices in ``dataset``.
        embeddings: ``[N, P, D]``.
        seen: the people whose walks the model was fitted to.
    """

    dataset: GaitDataset
    kept: list[int]
    embeddings: Tensor
    seen: set[str]
    omissions: Omissions

    @property
    def walks(self) -> list[Walk]:
        return [self.dataset.walks[index] for index in self.kept]

    def for_testing(self, include_training_people: bool) -> tuple[Self, list[str]]:
        """Leave out the people whom the model has seen, unless told not to, and say so."""
        if not self.seen:
            return self, []
        if include_training_people:
            count = len(self.seen)
            return self, [f"the model was trained on {count} of these people, so it scores high"]
        rows = [row for row, walk in enumerate(self.walks) if walk.person not in self.seen]
        left_out = (
            f"{len(self.seen)} people whom the model was trained on "
            f"({name_some(sorted(self.seen))}); to score them anyway, pass "
            "--include-training-people"
        )
        rest = replace(
            self, kept=[self.kept[row] for row in rows], embeddings=self.embeddings[rows]
        )
        if len({walk.person for walk in rest.walks}) < 2:
            raise DatasetError(f"nobody is left to tell apart without the {left_out}")
        return rest, [f"left out {left_out}"]


def survey(
    embedder: Embedder,
    dataset: GaitDataset,
    *,
    frames: int | None = None,
    watch: Callable[[int, np.ndarray], None] = lambda index, clip: None,
    progress: bool | None = None,
) -> Survey:
    """Embed the first ``frames`` of each walk, sharing the work among the ranks.

    ``watch(index, clip)`` sees each aligned clip that this rank reads.
    """
    dataset, omissions = dataset.read_by(embedder.preprocessing), Omissions()
    signatures, seen = Signatures(embedder.provenance.seen), set[str]()
    benchmark = dataset.benchmark
    if benchmark and benchmark.name == embedder.provenance.trained_on and not signatures:
        seen = set(filter(benchmark.is_training or (lambda person: False), dataset.people))

    def read(index: int) -> np.ndarray | None:
        if (clip := dataset.try_read(index, omissions)) is None:
            return None
        if signatures and frame_hashes(clip) in signatures:
            seen.add(dataset.walks[index].person)
        watch(index, clip)
        return clip[:frames]

    with distributed.together():
        share = range(distributed.rank(), len(dataset), distributed.world_size())
        lengths, embeddings = embedder.embed_readable(
            share, read, progress if distributed.rank() == 0 else False
        )
    kept, everyone = list(lengths), Omissions()
    everyone.add(dataset.omissions, *distributed.gather_objects(omissions))
    if distributed.world_size() > 1:
        indices, parts = zip(*distributed.gather_objects((kept, embeddings.cpu())), strict=True)
        ordered, order = torch.tensor(list(chain(*indices)), dtype=torch.long).sort()
        kept, embeddings = ordered.tolist(), torch.cat(parts)[order].to(embeddings.device)
    if not kept:
        raise everyone.nothing_left()
    return Survey(
        dataset, kept, embeddings, set(chain(*distributed.gather_objects(seen))), everyone
    )
