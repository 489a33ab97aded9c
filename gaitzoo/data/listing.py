"""Telling frames, packed clips and clutter apart in a folder."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from natsort import natsorted, ns
from PIL import Image

from gaitzoo.errors import ClipError, name_some

PACKED = {".npy", ".pkl"}
_MULTI_FRAME = {".apng", ".gif", ".tif", ".tiff", ".webp"}
_IMAGES = {".bmp", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", *_MULTI_FRAME}
_CLUTTER = re.compile(r"^(\.|__MACOSX$|@eaDir$)|(^|[_-])gei\.\w+$", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    """A folder's frames, files that each hold a clip, subfolders and the rest, in numeric order."""

    frames: list[Path]
    clips: list[Path]
    folders: list[Path]
    others: list[Path]


def list_folder(folder: Path) -> Listing:
    """Sort out a folder's entries, leaving out hidden files and gait energy images."""
    with os.scandir(folder) as scan:
        is_folder = {
            entry.name: entry.is_dir() for entry in scan if not _CLUTTER.search(entry.name)
        }
    images, clips, folders, others = (list[Path]() for _ in range(4))
    for name in natsorted(sorted(is_folder), alg=ns.IGNORECASE):
        path = folder / name
        suffix = path.suffix.lower()
        if is_folder[name]:
            folders.append(path)
        elif suffix in PACKED or (suffix in _MULTI_FRAME and _is_animated(path)):
            clips.append(path)
        else:
            (images if suffix in _IMAGES else others).append(path)
    # Beside numbered frames, a picture without a number is a preview or a note.
    numbered = [path for path in images if re.search(r"\d", path.stem)]
    return Listing(numbered or images, _one_modality(clips), folders, others)


def locate_clip(path: Path) -> list[Path]:
    """Return the frame files of the one clip at ``path``, or its one packed file."""
    if not path.exists():
        raise ClipError("there is no such file or folder")
    if not path.is_dir():
        return [path]
    listing = list_folder(path)
    if holds_frames(listing):
        return listing.frames
    inside = listing.clips or listing.folders
    if len(inside) == 1:
        return locate_clip(inside[0])
    if inside:
        raise ClipError(
            f"expected one clip, found {len(inside)} ({name_some(p.name for p in inside)}); "
            "pass one of them, or read them all with gaitzoo.data.GaitDataset"
        )
    found = name_some(p.name for p in listing.others) or "nothing"
    raise ClipError(f"expected mask images, a .npy or a .pkl, found {found}")


def holds_frames(listing: Listing) -> bool:
    """Say whether a folder is a clip. A few pictures beside other clips are not one."""
    return len(listing.frames) >= (5 if listing.clips or listing.folders else 1)


def _is_animated(path: Path) -> bool:
    with suppress(Exception), Image.open(path) as image:  # Damage is reported when it is read.
        return bool(getattr(image, "is_animated", False))
    return False


def _one_modality(clips: list[Path]) -> list[Path]:
    """OpenGait keeps a pickle for each modality side by side; pick the aligned silhouettes."""
    masks = [
        path
        for path in clips
        if re.search(r"(?<![a-z])sil(s|houettes?)?(?![a-z])", path.stem.lower())
    ]
    if len(masks) in (0, len(clips)) or any(path.suffix.lower() != ".pkl" for path in clips):
        return clips
    return [next((path for path in masks if "aligned" in path.stem.lower()), masks[0])]
