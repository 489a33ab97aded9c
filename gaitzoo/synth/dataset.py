"""Writing rendered walkers as a dataset."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gaitzoo.data.manifest import PARTITION, TRUTH, claim_folder, mark_complete
from gaitzoo.data.partition import Partition
from gaitzoo.errors import DatasetError, unknown
from gaitzoo.files import StrPath, as_path, atomic_file, write_array, write_json
from gaitzoo.progress import progress_bar
from gaitzoo.synth.strides import Stride, digest, read_strides
from gaitzoo.synth.walkers import RENDERER, Walker
from gaitzoo.workers import in_parallel

MAX_PEOPLE, MAX_WALKS, MAX_FRAMES, MAX_DAMAGE = 1_000_000, 1000, 250, 3


def write_dataset(
    motions: StrPath,
    out: StrPath,
    *,
    people: int = 200,
    test_people: int = 50,
    test_subjects: Collection[str] = (),
    walks: int = 8,
    frames: int = 40,
    damage: float = 1.0,
    seed: int = 0,
    workers: int = -1,
    progress: bool | None = None,
) -> Partition:
    """Render ``out/<person>/<walk>.npy``, aligned, with each person's ``truth.npz``.

    A person depends on the seed and their name alone. Run again, it adds the missing people.

    Args:
        motions: a folder of CMU walks.
        people, test_people: how many on each side of ``partition.json``.
        test_subjects: captured subjects that move the test people and nobody else. Without any,
            both sides share all subjects.
        walks, frames: for each person, and in each walk.
        damage: how badly the masks are segmented; 0 is exact.
        workers: processes; -1 is one a core.
    """
    _check_range("people", people, 0, MAX_PEOPLE)
    _check_range("test people", test_people, 0 if people else 1, MAX_PEOPLE)
    _check_range("walks", walks, 1, MAX_WALKS)
    _check_range("frames", frames, 1, MAX_FRAMES)
    _check_range("damage", damage, 0, MAX_DAMAGE)
    _check_range("seed", seed, 0, 2**63)
    subjects = read_strides(motions)
    training, testing = _split(subjects, test_subjects)
    out = as_path(out).absolute()
    settings: dict[str, Any] = {"walks": walks, "frames": frames, "damage": damage, "seed": seed}
    recipe = {**settings, "motions": digest(subjects), "test_subjects": sorted(test_subjects)}
    manifest = claim_folder(out, dataset=None, rendered=recipe | {"renderer": RENDERER})

    partition = Partition(
        tuple(f"train-{number:06}" for number in range(people)),
        tuple(f"test-{number:06}" for number in range(test_people)),
    )
    missing = [
        (out / name, strides)
        for names, strides in ((partition.test, testing), (partition.train, training))
        for name in names
        if not (out / name / TRUTH).exists()
    ]
    finished = in_parallel(partial(_write_person, **settings), missing, workers)
    for _ in progress_bar(finished, "rendering", len(missing), progress):
        pass
    write_json(out / PARTITION, partition.to_dict())
    mark_complete(out, manifest)
    return partition


def _write_person(
    folder: Path,
    subjects: Sequence[Sequence[Stride]],
    *,
    walks: int,
    frames: int,
    damage: float,
    seed: int,
) -> None:
    random = np.random.default_rng([seed, *folder.name.encode()])
    (walker,) = Walker.draw(random, subjects, 1)
    folder.mkdir(exist_ok=True)
    truth: dict[str, list[np.ndarray]] = {"joints": [], "view": [], "traits": []}
    for number in range(walks):
        walk = walker.walk(random, frames, damage)
        write_array(folder / f"walk-{number:03}.npy", walk.clip)
        for name, rows in truth.items():
            rows.append(getattr(walk, name).astype(np.float32))
    with atomic_file(folder / TRUTH) as scratch:  # Written last, it marks the person as finished.
        np.savez(scratch, allow_pickle=False, **truth)


def _split(
    subjects: dict[str, list[Stride]], test_subjects: Collection[str]
) -> tuple[list[list[Stride]], list[list[Stride]]]:
    for name in test_subjects:
        if name not in subjects:
            raise DatasetError(unknown("subject", name, subjects))
    training = [strides for name, strides in subjects.items() if name not in test_subjects]
    if not training:
        raise DatasetError("every subject is a test subject; leave some for training")
    return training, [subjects[name] for name in sorted(test_subjects)] or training


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} must lie between {low} and {high:,}, got {value}")
