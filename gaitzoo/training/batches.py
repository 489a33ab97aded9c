"""Sources of batches, and the loader that brings them to the training device."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from gaitzoo import distributed
from gaitzoo.data.augment import Augment
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.sampling import FrameSampler, PKSampler, pad_clips
from gaitzoo.training.recipe import Recipe


@dataclass(frozen=True)
class Batch:
    """One rank's share of a step.

    Attributes:
        clips: ``[B, T, H, W]``.
        lengths: ``[B]``, on the CPU; None if no clip is padded.
        labels: ``[B]``.
        extras: whatever else a source gives its objective.
    """

    step: int
    clips: Tensor
    lengths: Tensor | None
    labels: Tensor
    extras: dict[str, Any] = field(default_factory=dict)

    def pin_memory(self) -> "Batch":
        return replace(self, clips=self.clips.pin_memory())

    def to(self, device: torch.device) -> "Batch":
        def move(value: Any) -> Any:
            return value.to(device, non_blocking=True) if isinstance(value, Tensor) else value

        extras = {name: move(value) for name, value in self.extras.items()}
        return replace(self, clips=move(self.clips), labels=move(self.labels), extras=extras)


class Batches(Dataset[Batch]):
    """``source[step]`` depends on the step alone, so that a run can resume anywhere."""

    def augment(self, batch: Batch) -> Batch:
        """Finish a batch on the training device."""
        return batch


class PeopleBatches(Batches):
    """A recipe's batches of some people with some clips each."""

    def __init__(self, dataset: GaitDataset, recipe: Recipe, *, seed: int, width: int) -> None:
        self.dataset = dataset.subset(dataset.walks)
        self.padded = not isinstance(recipe.frames, int)
        self.dataset.frames = FrameSampler(recipe.frames, recipe.ordered, recipe.skip)
        self.sampler = PKSampler(
            dataset.labels,
            people=recipe.people,
            clips=recipe.clips,
            steps=recipe.steps,
            seed=seed,
            rank=distributed.rank(),
            world_size=distributed.world_size(),
        )
        chances = recipe.perspective, recipe.flip, recipe.rotate, recipe.erase
        self.augmentation = Augment(*chances, width, recipe.swapped_pivot)

    def __getitem__(self, step: int) -> Batch:
        draws = self.sampler.batch(step)
        clips, lengths, labels = pad_clips([self.dataset[draw] for draw in draws])
        extras: dict[str, Any] = {"seeds": [draw.seed for draw in draws]}
        if (targets := self.dataset.targets) is not None:
            extras["targets"] = torch.tensor([targets[self.dataset.walks[i]] for i in draws])
        return Batch(step, clips, lengths if self.padded else None, labels, extras)

    def augment(self, batch: Batch) -> Batch:
        return replace(batch, clips=self.augmentation(batch.clips, batch.extras["seeds"]))


@contextmanager
def loading(
    source: Batches, steps: range, device: torch.device, workers: int
) -> Iterator[Iterator[Batch]]:
    """Yield the augmented batches of these steps."""
    loader = DataLoader(
        source,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=_ignore_stop_requests,
    )
    batches = iter(loader)
    try:
        yield (source.augment(batch.to(device)) for batch in batches)
    finally:
        if workers:  # They ignore the SIGTERM by which Python would end them at exit.
            batches._shutdown_workers()  # type: ignore[attr-defined]


def _ignore_stop_requests(worker: int) -> None:
    """Ctrl-C and a launcher's SIGTERM reach the workers too, which must outlive the last save."""
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, signal.SIG_IGN)
