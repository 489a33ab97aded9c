"""The file that marks a folder as aligned by ``prepare`` or rendered by ``synth``."""

from pathlib import Path
from typing import Any

from gaitzoo.errors import DatasetError, explain
from gaitzoo.files import SCRATCH_PREFIX, read_versioned, write_json

FORMAT_VERSION = 1
MANIFEST, PARTITION = "prepared.json", "partition.json"
JOURNAL, TRUTH = "prepared.jsonl", "truth.npz"
EXTRACTED, TRACKS = "extracted.json", "tracks.txt"
#: The files of a data folder that hold facts about its walks, and no walk.
RECORDS = {MANIFEST, PARTITION, JOURNAL, TRUTH, EXTRACTED, TRACKS, ".lock"}


def read_manifest(root: Path) -> dict[str, Any] | None:
    """Return what was recorded in a folder, or None if gaitzoo did not write that folder."""
    if not (root / MANIFEST).exists():
        return None
    try:
        return read_versioned(root / MANIFEST, FORMAT_VERSION)
    except ValueError as error:
        raise DatasetError(f"cannot use {root / MANIFEST}: {explain(error)}") from error


def claim_folder(
    out: Path,
    *,
    dataset: str | None,
    rendered: dict[str, Any] | None = None,
    notes: dict[str, Any] | None = None,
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
    manifest: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "dataset": dataset,
        **(notes or {}),
    }
    if rendered:
        manifest["rendered"] = rendered
    write_json(out / MANIFEST, {**manifest, "complete": False})
    return manifest


def mark_complete(out: Path, manifest: dict[str, Any]) -> None:
    """Let datasets read a claimed folder."""
    write_json(out / MANIFEST, {**manifest, "complete": True})
