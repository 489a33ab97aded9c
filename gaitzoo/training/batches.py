"""From a dataset to augmented batches on the training device."""

import logging
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, count

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from gaitzoo import ranks
from gaitzoo.data.augment import Augment
from gaitzoo.data.clip import Omissions
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.sampling import FrameSampler, PKSampler, pad_clips
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.progress import progress_bar
from gaitzoo.training.recipe import Recipe

log = logging.getLogger(__name__)

Batch = tuple[Tensor, Tensor | None, Tensor]


def readable(dataset: GaitDataset, progress: bool | None) -> tuple[GaitDataset, Omissions]:
    """Open every walk once, so that a damaged one is left out now and not met hours in."""

    def check(index: int) -> tuple[int, Omissions]:
        omissions = Omissions()
        dataset.try_read(index, omissions)
        return index, omissions

    share = range(ranks.rank(), len(dataset), ranks.world_size())
    with ranks.together(), ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as pool:
        checked = list(progress_bar(pool.map(check, share), "checking", len(share), progress))
    faults = dict(
        chain(*ranks.gather_objects([item for item in checked if item[1] != Omissions()]))
    )
    omissions, damaged = Omissions(), {index for index, found in faults.items() if found.clips}
    omissions.add(*faults.values())
    if len(damaged) == len(dataset):
        raise omissions.nothing_left()
    sound = [walk for index, walk in enumerate(dataset.walks) if index not in damaged]
    return dataset.subset(sound), omissions


def hold_out(
    dataset: GaitDataset, people: int, seed: int
) -> tuple[GaitDataset, GaitDataset | None]:
    """Split off some people, each with at least two walks, for validation."""
    walks = np.bincount(dataset.labels)
    if people and not 2 <= people <= (walks > 1).sum():
        raise DatasetError(
            f"validation takes from 2 people to the {(walks > 1).sum()} who have two walks"
        )
    chosen = np.random.default_rng(seed).choice(np.flatnonzero(walks > 1), people, replace=False)
    held = {dataset.people[label] for label in chosen}
    rest = set(dataset.people) - held
    if len(rest) < 2:
        raise DatasetError(
            f"training needs at least 2 people, and {dataset.root} leaves "
            f"{name_some(rest) or 'nobody'}; expected <person>/.../<sequence> directly under it"
        )
    if walks.max() == 1:
        log.warning("everyone has a single walk; is %s one person's folder?", dataset.root)
    return dataset.select(rest), dataset.select(held) if held else None


def batches(
    dataset: GaitDataset,
    recipe: Recipe,
    *,
    start: int,
    seed: int,
    width: int,
    device: torch.device,
    workers: int,
) -> Iterator[Batch]:
    """Yield this rank's clips, lengths and labels for each step from ``start``."""
    dataset = dataset.subset(dataset.walks)
    dataset.frames = FrameSampler(recipe.frames, recipe.ordered, recipe.skip)
    sampler = PKSampler(
        dataset.labels,
        people=recipe.people,
        clips=recipe.clips,
        steps=recipe.steps - start,
        seed=seed,
        start=start,
        rank=ranks.rank(),
        world_size=ranks.world_size(),
    )
    augment = Augment(
        recipe.perspective, recipe.flip, recipe.rotate, recipe.erase, width, recipe.swapped_pivot
    )
    loader = DataLoader(
        dataset,
        batch_sampler=sampler,
        collate_fn=pad_clips,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=_ignore_interrupts,
    )
    for step, (clips, lengths, labels) in zip(count(start), loader):
        clips = augment(
            clips.to(device, non_blocking=True), [draw.seed for draw in sampler.batch(step)]
        )
        yield clips, None if isinstance(recipe.frames, int) else lengths, labels.to(device)


def _ignore_interrupts(worker: int) -> None:
    """Ctrl-C reaches the workers too; they must live until the main process has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
