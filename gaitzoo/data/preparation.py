"""Aligning a whole dataset once, into files that can be memory-mapped."""

import json
import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gaitzoo.data.benchmarks import Benchmark, find_benchmark
from gaitzoo.data.clip import Alignment, Omissions, try_frames
from gaitzoo.data.partition import Partition
from gaitzoo.data.tree import Walk, find_walks
from gaitzoo.errors import DatasetError, explain, name_some
from gaitzoo.files import SCRATCH_PREFIX, StrPath, atomic_file, read_versioned, write_json
from gaitzoo.progress import progress_bar

FORMAT_VERSION = 1
MANIFEST, PARTITION, _JOURNAL = "prepared.json", "partition.json", "prepared.jsonl"


@dataclass(frozen=True)
class Prepared:
    """What ``prepare`` has written, over all its runs, and what it left out."""

    clips: int
    frames: int
    omissions: Omissions


def prepare(
    source: StrPath,
    out: StrPath,
    *,
    dataset: str | None = None,
    partition: StrPath | None = None,
    workers: int = -1,
    progress: bool | None = None,
) -> Prepared:
    """Align every walk under ``source`` into ``out/<person>/.../<sequence>.npy``.

    Run again, it does only the walks that are new, changed or unfinished.

    Args:
        dataset: a benchmark's name, to prepare it as published. Without one, specks are removed.
        partition: a partition file to keep with the result.
        workers: processes; -1 is one a core.
        progress: show a bar; the default is yes on a terminal.
    """
    from joblib import Parallel, delayed

    # Absolute, since workers outlive a call and keep the folder that they started in.
    source, out = (Path(path).expanduser().absolute() for path in (source, out))
    benchmark = find_benchmark(dataset) if dataset else None
    split = Partition.read(partition) if partition else None
    walks = people_walks(source, benchmark)
    _check_target(out, source, walks)
    manifest = claim_folder(out, dataset=benchmark.name if benchmark else None)
    if split:
        write_json(out / PARTITION, split.to_dict())

    earlier = _read_journal(out / _JOURNAL)
    jobs = (
        delayed(_prepare_walk)(walk, alignment_of(walk, benchmark), out, earlier.get(walk.name))
        for walk in walks
    )
    clips, frames, omissions = 0, 0, Omissions()
    with (out / _JOURNAL).open("a", encoding="utf-8", buffering=1) as journal:
        records = Parallel(workers, return_as="generator")(jobs)
        for record in progress_bar(records, "aligning", len(walks), progress):
            if record != earlier.get(record["name"]):
                journal.write(f"\n{json.dumps(record)}")
            clips, frames = clips + (record["frames"] > 0), frames + record["frames"]
            omissions.add(Omissions(Counter(record["dropped"]), record["files"], record["clips"]))
    if not clips:
        raise omissions.nothing_left()
    mark_complete(out, manifest)
    return Prepared(clips, frames, omissions)


def people_walks(root: Path, benchmark: Benchmark | None) -> list[Walk]:
    """List the walks of a tree whose first folders are people."""
    walks = find_walks(root)
    if benchmark:
        return benchmark.arrange(walks)
    inside = [walk for walk in walks if walk.key]
    if not inside:
        raise DatasetError(f"expected <person>/.../<sequence> under {root}, but it is one clip")
    by_key = {walk.key: walk for walk in inside}
    for walk in inside:
        if by_key[walk.key] is not walk:
            raise DatasetError(
                f"{walk.path} and {by_key[walk.key].path} name one walk; keep or rename one"
            )
    return inside


def alignment_of(walk: Walk, benchmark: Benchmark | None) -> Alignment:
    """Choose how to read a walk. A benchmark's packed files have been prepared by its makers."""
    if benchmark is None:
        return "clean"
    return benchmark.alignment if walk.path.is_dir() else "none"


def read_manifest(root: Path) -> dict[str, Any] | None:
    """Return what ``prepare`` recorded in a folder, or None if it did not write that folder."""
    try:
        return (
            read_versioned(root / MANIFEST, FORMAT_VERSION) if (root / MANIFEST).exists() else None
        )
    except ValueError as error:
        raise DatasetError(f"cannot use {root / MANIFEST}: {explain(error)}") from error


def claim_folder(
    out: Path, *, dataset: str | None, rendered: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Mark a folder as unfinished and return its manifest. It must be new, or this job's own."""
    if (earlier := read_manifest(out)) is None:
        if any(not path.name.startswith(SCRATCH_PREFIX) for path in out.glob("*")):
            raise DatasetError(f"{out} holds other files; choose an empty or new folder")
    elif earlier.get("rendered") != rendered:
        origin = f"rendered with {earlier['rendered']}" if "rendered" in earlier else "prepared"
        raise DatasetError(f"{out} holds walks that were {origin}; choose a new folder")
    elif earlier.get("dataset") != dataset:
        raise DatasetError(
            f"{out} was prepared as {earlier.get('dataset') or 'own data'}; choose a new folder"
        )
    manifest: dict[str, Any] = {"format_version": FORMAT_VERSION, "dataset": dataset}
    if rendered:
        manifest["rendered"] = rendered
    write_json(out / MANIFEST, {**manifest, "complete": False})
    return manifest


def mark_complete(out: Path, manifest: dict[str, Any]) -> None:
    """Let datasets read a claimed folder."""
    write_json(out / MANIFEST, {**manifest, "complete": True})


def _check_target(out: Path, source: Path, walks: list[Walk]) -> None:
    if out.resolve().is_relative_to(source.resolve()):
        raise DatasetError(f"{out} lies inside {source}; choose a folder beside it")
    written = (name for name in _read_journal(out / _JOURNAL) if (out / f"{name}.npy").exists())
    if stale := sorted(set(written) - {walk.name for walk in walks}):
        raise DatasetError(
            f"{out} holds walks that {source} lacks ({name_some(stale)}); delete them there, "
            "or choose a new folder"
        )


def _read_journal(path: Path) -> dict[str, dict[str, Any]]:
    records = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):  # A kill can cut a line short.
            record = json.loads(line)
            records[record["name"]] = record
    return records


def _prepare_walk(
    walk: Walk, alignment: Alignment, out: Path, earlier: dict[str, Any] | None
) -> dict[str, Any]:
    target = out / f"{walk.name}.npy"
    files = list(os.scandir(walk.path)) if walk.path.is_dir() else []
    stamp = max(os.lstat(file).st_ctime_ns for file in [walk.path, *files])
    if earlier and earlier["stamp"] == stamp and target.exists():
        return earlier
    omissions = Omissions()
    frames = try_frames(walk.path, alignment, omissions)
    if frames is not None:
        with atomic_file(target) as scratch:
            np.save(scratch, frames)
    return {
        "name": walk.name,
        "stamp": stamp,
        "frames": 0 if frames is None else len(frames),
        "dropped": dict(omissions.frames),
        "files": omissions.files,
        "clips": omissions.clips,
    }
