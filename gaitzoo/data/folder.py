"""A folder of people: its walks, its benchmark and its split."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Literal

from gaitzoo.data.benchmarks import Benchmark, find_benchmark
from gaitzoo.data.clip import Preprocessing
from gaitzoo.data.manifest import PARTITION, read_manifest
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.partition import Partition
from gaitzoo.data.tree import Walk, find_walks
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.files import StrPath, as_path

log = logging.getLogger(__name__)

Split = Literal["train", "test"]


class PeopleFolder:
    """What ``GaitDataset`` and ``prepare`` both know of a folder before they read any walk.

    Attributes:
        prepared: gaitzoo has aligned its walks.
        omissions: the paths in it that belong to no walk.
    """

    def __init__(self, root: StrPath, dataset: str | None, partition: StrPath | None) -> None:
        self.root, self.omissions = as_path(root), Omissions()
        self.benchmark, self.prepared = _recognise(self.root, dataset)
        if partition is None and (self.root / PARTITION).exists():
            partition = self.root / PARTITION
        self.partition = Partition.read(partition) if partition else None
        found = find_walks(self.root, self.omissions)
        self.walks = self.benchmark.arrange(found) if self.benchmark else self._by_person(found)
        used = {walk.path for walk in self.walks}
        reason = f"not used by {self.benchmark.name}" if self.benchmark else "in no person's folder"
        self.omissions.unused |= {str(walk.path): reason for walk in found if walk.path not in used}

    def side(self, split: Split, allow_missing: bool) -> list[Walk]:
        """Return the walks of the training or the test people; with no split, everyone's."""
        on_disk = {walk.person for walk in self.walks}
        if self.partition:
            chosen = set(named := getattr(self.partition, split))
            self._check_present([name for name in named if name not in on_disk], allow_missing)
            for person in sorted(on_disk - {*self.partition.train, *self.partition.test}):
                self.omissions.unused[str(self.root / person)] = "not named by the partition"
        elif self.benchmark is None:
            chosen = on_disk
        elif (is_training := self.benchmark.is_training) is None:
            raise DatasetError(
                f"{self.benchmark.name} lists its split in a JSON file; pass it as --partition"
            )
        else:
            chosen = {person for person in on_disk if is_training(person) == (split == "train")}
        if not chosen & on_disk:
            rule = self.benchmark.name if self.benchmark and not self.partition else "the partition"
            raise DatasetError(
                f"{self.root} has no {split} people by {rule}'s split; it holds "
                f"{name_some(sorted(on_disk))}"
            )
        return [walk for walk in self.walks if walk.person in chosen]

    def preprocessing(self, walk: Walk, wanted: Preprocessing) -> Preprocessing:
        """Choose how to read a walk. A benchmark's packed files were aligned by its makers."""
        if self.prepared or (self.benchmark and not walk.path.is_dir()):
            return replace(wanted, alignment="none")
        if self.benchmark:
            return replace(wanted, alignment=self.benchmark.alignment, area=False)
        return wanted

    def _by_person(self, walks: list[Walk]) -> list[Walk]:
        inside = [walk for walk in walks if walk.key]
        if not inside:
            raise DatasetError(
                f"expected <person>/.../<sequence> under {self.root}, but it is one clip"
            )
        by_key = {walk.key: walk for walk in inside}
        for walk in inside:
            if by_key[walk.key] is not walk:
                raise DatasetError(
                    f"{walk.path} and {by_key[walk.key].path} name one walk; keep or rename one"
                )
        return inside

    def _check_present(self, missing: list[str], allow_missing: bool) -> None:
        if missing:
            message = (
                f"the partition names {len(missing)} people who are not in {self.root}: "
                f"{name_some(missing, 20)}"
            )
            if not allow_missing:
                raise DatasetError(f"{message}. To go on without them, pass --allow-missing")
            log.warning(message)


def _recognise(root: Path, dataset: str | None) -> tuple[Benchmark | None, bool]:
    """Return a folder's benchmark, if it has one, and whether gaitzoo wrote the folder."""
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
