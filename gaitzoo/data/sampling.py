"""Choosing the clips of a batch and the frames of a clip."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Sampler

log = logging.getLogger(__name__)


class Draw(int):
    """A dataset index that carries the seed for its frames, so that no worker needs any state."""

    seed: int


class PKSampler(Sampler[list[Draw]]):
    """Batches of ``people`` people with ``clips`` clips each; pass it as ``batch_sampler``.

    A batch depends only on the seed and its step, so a run can resume anywhere. Each pass gives
    ``steps`` batches and goes on from the last. With fewer people than asked for, it takes all.

    Args:
        labels: the person of each dataset item.
        start: the first step.
        rank, world_size: take every ``world_size``-th clip of the global batch, from ``rank``.
    """

    def __init__(
        self,
        labels: Sequence[int],
        *,
        people: int,
        clips: int,
        steps: int,
        seed: int = 0,
        start: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        members: dict[int, list[int]] = {}
        for index, label in enumerate(labels):
            members.setdefault(int(label), []).append(index)
        self.members = list(members.values())
        self.people, self.clips = min(people, len(members)), clips
        if self.people < 1 or clips < 1:
            raise ValueError("a batch needs at least one person and one clip")
        if self.people < people:
            log.warning(
                "only %d people, so a batch has %d in place of %d", self.people, self.people, people
            )
        if self.people * clips % world_size:
            raise ValueError(
                f"a batch of {self.people} people x {clips} clips does not divide among "
                f"{world_size} processes"
            )
        self.steps, self.seed, self.start = steps, seed, start
        self.rank, self.world_size = rank, world_size

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[list[Draw]]:
        for _ in range(self.steps):
            self.start += 1
            yield self.batch(self.start - 1)

    def batch(self, step: int) -> list[Draw]:
        """Return this rank's share of a step's batch."""
        random = np.random.default_rng([self.seed, step])
        draws = []
        for person in random.choice(len(self.members), self.people, replace=False):
            own = self.members[person]
            for index in random.choice(own, self.clips, replace=len(own) < self.clips):
                draws.append(Draw(index))
                draws[-1].seed = int(random.integers(2**62))
        return draws[self.rank :: self.world_size]


@dataclass(frozen=True)
class FrameSampler:
    """Picks the frames of a training clip.

    Attributes:
        frames: how many, or an inclusive range from which each clip draws its own number.
        ordered: keep a run of frames in order, repeating a short walk; or else take any frames.
        skip: an ordered run is this much longer, and loses as many frames at random.
    """

    frames: int | tuple[int, int] = 30
    ordered: bool = True
    skip: int = 0

    def __call__(self, available: int, random: np.random.Generator) -> np.ndarray:
        """Return indices into a walk of ``available`` frames."""
        low, high = (self.frames, self.frames) if isinstance(self.frames, int) else self.frames
        count = int(random.integers(low, high + 1))
        if not self.ordered:
            return random.choice(available, count, replace=available < count)
        run = count + self.skip
        start = random.integers(available * math.ceil(run / available) - run + 1)
        return (start + np.sort(random.choice(run, count, replace=False))) % available


def pad_clips(items: Sequence[tuple[Tensor, int]]) -> tuple[Tensor, Tensor, Tensor]:
    """A ``collate_fn``: return clips ``[B, T, H, W]``, lengths ``[B]`` and labels ``[B]``."""
    clips, labels = zip(*items, strict=True)
    lengths = torch.tensor([len(clip) for clip in clips])
    return pad_sequence(list(clips), batch_first=True), lengths, torch.tensor(labels)
