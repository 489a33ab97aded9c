"""Who a run trains on, and who it validates on."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch

from gaitzoo import distributed
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.signatures import Signatures, frame_hashes, signature
from gaitzoo.data.wrapped import WrappedDataset
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.progress import progress_bar

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class People:
    """A run's walks.

    Attributes:
        seen: the signatures of the training walks, and of all that the model saw before.
    """

    training: GaitDataset
    validation: GaitDataset | None
    seen: Signatures
    omissions: Omissions


def split_people(
    dataset: GaitDataset, validating: int, seen: str, *, seed: int, progress: bool | None
) -> People:
    """Open every walk once, so that a damaged one is not met hours in, and hold some people out."""
    before = Signatures(seen)

    def check(index: int) -> tuple[int, np.ndarray | None, bool, Omissions]:
        omissions = Omissions()
        if (clip := dataset.try_read(index, omissions)) is None:
            return index, None, False, omissions
        return index, signature(hashes := frame_hashes(clip)), hashes in before, omissions

    share = range(distributed.rank(), len(dataset), distributed.world_size())
    # Another dataset may not be safe in threads.
    threads = min(torch.get_num_threads(), 4) if type(dataset) is GaitDataset else 1
    with distributed.together(), ThreadPoolExecutor(threads) as pool:
        checked = list(progress_bar(pool.map(check, share), "checking", len(share), progress))
    omissions, signatures, familiar = Omissions(), {}, set()
    omissions.add(dataset.omissions)
    for index, hashes, known, found in sorted(chain(*distributed.gather_objects(checked))):
        omissions.add(found)
        if hashes is not None:
            signatures[dataset.walks[index]] = hashes
        if known:
            familiar.add(dataset.walks[index].person)
    if not signatures:
        raise omissions.nothing_left()
    training, validation = _hold_out(dataset.subset(list(signatures)), validating, familiar, seed)
    after = Signatures(seen, (signatures[walk] for walk in training.walks))
    return People(training, validation, after, omissions)


def _hold_out(
    dataset: GaitDataset, people: int, familiar: set[str], seed: int
) -> tuple[GaitDataset, GaitDataset | None]:
    walks = np.bincount(dataset.labels)
    scorable = walks > (dataset.targets is None or isinstance(dataset, WrappedDataset))
    candidates = np.flatnonzero(scorable & [name not in familiar for name in dataset.people])
    if people and not 2 <= people <= len(candidates):
        raise DatasetError(
            f"validation takes from 2 people to the {len(candidates)} who have two walks and whom "
            "the model was not trained on before"
        )
    chosen = np.random.default_rng(seed).choice(candidates, people, replace=False)
    held = {dataset.people[label] for label in chosen}
    rest = set(dataset.people) - held
    if len(rest) < 2:
        raise DatasetError(
            f"training needs at least 2 people, and {dataset.root} leaves "
            f"{name_some(rest) or 'nobody'}; expected <person>/.../<sequence> directly under it"
        )
    if not scorable.any():
        log.warning("everyone has a single walk; is %s one person's folder?", dataset.root)
    return dataset.select(rest), dataset.select(held) if held else None
