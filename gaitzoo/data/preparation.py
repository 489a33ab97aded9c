"""Aligning a whole dataset once, into files that can be memory-mapped."""

import json
import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from gaitzoo.data.align import SIZE
from gaitzoo.data.clip import Preprocessing
from gaitzoo.data.folder import PeopleFolder
from gaitzoo.data.manifest import JOURNAL, PARTITION, claim_folder, mark_complete, read_manifest
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.packed import load_packed
from gaitzoo.data.tree import Walk
from gaitzoo.errors import ClipError, DatasetError, name_some
from gaitzoo.files import StrPath, as_path, write_array, write_json, writing
from gaitzoo.progress import progress_bar
from gaitzoo.workers import in_parallel

Record = dict[str, Any]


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
    size: tuple[int, int] = SIZE,
    channels: int = 1,
    workers: int = -1,
    progress: bool | None = None,
) -> Prepared:
    """Align every walk under ``source`` into ``out/<person>/.../<sequence>.npy``.

    Run again, it does only the walks that are new, changed or unfinished.

    Args:
        dataset: a benchmark's name, to prepare it as published. Without one, specks are removed.
        partition: a partition file to keep with the result; the default is the source's own.
        size, channels: as for ``read_clip``.
        workers: processes; -1 is one a core.
        progress: show a bar; the default is yes on a terminal.
    """
    # Absolute, since workers outlive a call and keep the folder that they started in.
    folder = PeopleFolder(as_path(source).absolute(), dataset, partition)
    out, wanted = as_path(out).absolute(), Preprocessing(size=size, channels=channels)
    earlier = _read_journal(out / JOURNAL)
    _check_target(out, folder, earlier)
    chosen_before = (read_manifest(out) or {}).get("partition given", (out / PARTITION).exists())
    manifest = claim_folder(
        out,
        dataset=folder.benchmark.name if folder.benchmark else None,
        notes={"partition given": bool(partition or chosen_before)},
    )
    if folder.partition and (partition or not chosen_before):
        write_json(out / PARTITION, folder.partition.to_dict())

    jobs = (
        (walk, folder.preprocessing(walk, wanted), out, earlier.get(walk.name))
        for walk in folder.walks
    )
    clips, frames, omissions = 0, 0, folder.omissions
    with writing(out), (out / JOURNAL).open("a", encoding="utf-8", buffering=1) as journal:
        records = in_parallel(_prepare_walk, jobs, workers)
        for record in progress_bar(records, "aligning", len(folder.walks), progress):
            if record != earlier.get(record["name"]):
                journal.write(f"\n{json.dumps(record)}")
            clips, frames = clips + (record["frames"] > 0), frames + record["frames"]
            omissions.add(Omissions(Counter(record["dropped"]), record["files"], record["clips"]))
    if not clips:
        raise omissions.nothing_left()
    mark_complete(out, manifest)
    return Prepared(clips, frames, omissions)


def _check_target(out: Path, source: PeopleFolder, earlier: dict[str, Record]) -> None:
    if out.resolve().is_relative_to(source.root.resolve()):
        raise DatasetError(f"{out} lies inside {source.root}; choose a folder beside it")
    written = {name for name in earlier if (out / f"{name}.npy").exists()}
    if stale := sorted(written - {walk.name for walk in source.walks}):
        raise DatasetError(
            f"{out} holds walks that {source.root} lacks ({name_some(stale)}); delete them there, "
            "or choose a new folder"
        )


def _read_journal(path: Path) -> dict[str, Record]:
    records = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):  # A kill can cut a line short.
            record = json.loads(line)
            records[record["name"]] = record
    return records


def _prepare_walk(
    walk: Walk, preprocessing: Preprocessing, out: Path, earlier: Record | None
) -> Record:
    target, stamp = out / f"{walk.name}.npy", _stamp(walk.path, preprocessing)
    if earlier and earlier["stamp"] == stamp and 0 < earlier["frames"] == _stored_frames(target):
        return earlier
    omissions = Omissions()
    if (frames := preprocessing.try_read(walk.path, omissions)) is None:
        target.unlink(missing_ok=True)  # It shows what the walk was before.
    else:
        write_array(target, frames)
    return {
        "name": walk.name,
        "stamp": stamp,
        "frames": 0 if frames is None else len(frames),
        "dropped": dict(omissions.frames),
        "files": omissions.files,
        "clips": omissions.clips,
    }


def _stamp(path: Path, preprocessing: Preprocessing) -> str:
    """Hash all that would change a walk's clip, following links to the files themselves."""
    digest = xxhash.xxh3_64(repr(preprocessing).encode())
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        with suppress(OSError):
            facts = file.stat()
            digest.update(os.fsencode(f"{file.name} {facts.st_size} {facts.st_ctime_ns}"))
    return digest.hexdigest()


def _stored_frames(path: Path) -> int:
    with suppress(ClipError):
        return len(load_packed(path))
    return 0
