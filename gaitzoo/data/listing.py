"""Sorting a folder's entries into frames, clips, subfolders and what is none of these."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from natsort import natsorted, ns
from PIL import Image

from gaitzoo.data.manifest import RECORDS
from gaitzoo.errors import ClipError, name_some

PACKED = {".npy", ".npz", ".pkl"}
_ANIMATED = {".apng", ".gif", ".png", ".tif", ".tiff", ".webp"}
IMAGES = {".bmp", ".jpeg", ".jpg", ".pbm", ".pgm", ".ppm", *_ANIMATED}
VIDEOS = {".3gp", ".avi", ".flv", ".h264", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
VIDEOS |= {".mts", ".ts", ".webm", ".wmv"}
#: Files that are no clip as they are, and what to do about that.
NOT_YET_MASKS = {
    **dict.fromkeys(VIDEOS, "a video; make masks of it first, with `gaitzoo extract`"),
    **dict.fromkeys([".7z", ".gz", ".rar", ".tar", ".xz", ".zip"], "an archive; unpack it first"),
}
_CLUTTER = re.compile(r"^(\.|(__MACOSX|@eaDir|Thumbs\.db|desktop\.ini)$)", re.IGNORECASE)
_ENERGY_IMAGE = re.compile(r"(^|[_-])gei$", re.IGNORECASE)
_SILHOUETTES = re.compile(r"sil(s|houettes?)?(?![a-z])", re.IGNORECASE)
_OTHER_MODALITY = re.compile(
    r"(pose|par|parsing|rgb|ratio|depth|pcd|heatmap|skeleton|smpl|flow|sync)s?(?![a-z])",
    re.IGNORECASE,
)
#: Beside clips or folders, fewer pictures than this are portraits or previews, and not a walk.
_FEWEST_FRAMES = 5


@dataclass
class Listing:
    """Every entry of a folder, in numeric order. Each ``unused`` path has its reason."""

    frames: list[Path] = field(default_factory=list)
    clips: list[Path] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    unused: dict[Path, str] = field(default_factory=dict)

    def set_aside(self, paths: Iterable[Path], reason: str) -> None:
        """Move some frames or clips to ``unused``."""
        if moved := dict.fromkeys(paths, reason):
            self.unused |= moved
            self.frames = [path for path in self.frames if path not in moved]
            self.clips = [path for path in self.clips if path not in moved]


def list_folder(folder: Path) -> Listing:
    """Sort out a folder. If ``frames`` is not empty, the folder itself is a clip."""
    listing = Listing()
    with os.scandir(folder) as scan:
        entries = {entry.name: entry for entry in scan if entry.name not in RECORDS}
    for name in numeric_order(entries):
        entry, path = entries[name], folder / name
        suffix = path.suffix.lower()
        if _CLUTTER.search(name):
            listing.unused[path] = "a hidden or system file"
        elif entry.is_symlink() and not path.exists():
            listing.unused[path] = "a link to something that is missing"
        elif entry.is_dir():
            listing.folders.append(path)
        elif _ENERGY_IMAGE.search(path.stem):
            listing.unused[path] = "a gait energy image"
        elif suffix in PACKED | IMAGES:
            (listing.clips if suffix in PACKED else listing.frames).append(path)
        else:
            listing.unused[path] = NOT_YET_MASKS.get(suffix, "not an image or an array")
    animations = _animations(listing.frames)
    listing.clips += [path for path in listing.frames if path in animations]
    listing.frames = [path for path in listing.frames if path not in animations]
    listing.set_aside(_other_modalities(listing.clips), "not the sequence's silhouettes")
    listing.set_aside(_previews(listing), "a picture beside the walks, not a frame")
    if listing.frames and len(listing.clips) == 1:
        listing.set_aside(listing.clips, "a packed or animated file among the frames of a walk")
    return listing


def locate_clip(path: Path) -> list[Path]:
    """Return the frame files of the one clip at ``path``, or the one file that holds it."""
    if not path.exists():
        raise ClipError("there is no such file or folder")
    if not path.is_dir():
        return [path]
    listing = list_folder(path)
    if listing.frames:
        return listing.frames
    inside = listing.clips or listing.folders
    if len(inside) == 1:
        return locate_clip(inside[0])
    if inside:
        raise ClipError(
            f"expected one clip, found {len(inside)} ({name_some(p.name for p in inside)}); "
            "pass one of them, or read them all with gaitzoo.data.GaitDataset"
        )
    found = name_some(f"{p.name} ({reason})" for p, reason in listing.unused.items())
    raise ClipError(f"expected mask images or an array file, found {found or 'nothing'}")


def numeric_order(names: Iterable[str]) -> list[str]:
    """Sort ``f9`` before ``f10``, and the times ``0.04`` and ``0.12`` before ``0.2``."""
    names, decimals = sorted(names), r"(?<=\d[.,])\d+"
    fractions = re.findall(decimals, "/".join(names))
    # No number is printed as 1.10 beside 1.9, so there the digits count frames.
    if any(len(digits) > 1 and digits.endswith("0") for digits in fractions):
        fractions = []
    width = max(map(len, fractions), default=0)

    def padded(name: str) -> str:
        stem, suffix = os.path.splitext(name)  # noqa: PTH122
        whole = stem if re.search(decimals, stem) else re.sub(r"(\d)(\D*)$", r"\1.0\2", stem)
        return re.sub(decimals, lambda digits: digits[0].ljust(width, "0"), whole) + suffix

    return natsorted(names, key=padded if width else None, alg=ns.IGNORECASE)


def is_video(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in VIDEOS


def is_still(path: Path) -> bool:
    """Say whether a file is a sound picture of one frame."""
    with suppress(Exception), Image.open(path) as image:  # Damage is reported when it is read.
        return not getattr(image, "is_animated", False)
    return False


def _animations(images: list[Path]) -> set[Path]:
    """Find the images that each hold a walk. A damaged one counts as what its siblings are."""
    clips = set()
    for suffix in _ANIMATED & {path.suffix.lower() for path in images}:
        alike = [path for path in images if path.suffix.lower() == suffix]
        # Opening every frame of a large dataset would be slow, so a few speak for the rest.
        if len(alike) > _FEWEST_FRAMES and all(map(is_still, (alike[0], alike[-1]))):
            continue
        if suffix in (".gif", ".apng") and len(alike) < _FEWEST_FRAMES:
            clips.update(alike)  # Cut off early, an animation looks like a still.
            continue
        animated = [path for path in alike if _is_animated(path)]
        clips.update(animated, [path for path in alike if animated and not is_still(path)])
    return clips


def _is_animated(path: Path) -> bool:
    with suppress(Exception), Image.open(path) as image:
        return bool(getattr(image, "is_animated", False))
    return False


def _other_modalities(clips: list[Path]) -> list[Path]:
    """OpenGait keeps a file for each modality side by side, and the silhouettes twice."""
    masks = [path for path in clips if _SILHOUETTES.search(path.stem)]
    others = [path for path in clips if masks and _OTHER_MODALITY.search(path.stem)]
    if any("aligned" in path.stem.lower() for path in masks):
        others += [path for path in clips if "aligned" not in path.stem.lower()]
    return others if set(masks) - set(others) else []


def _previews(listing: Listing) -> list[Path]:
    numbered = [path for path in listing.frames if re.search(r"\d", path.stem)]
    walks = len(listing.clips) + len(listing.folders)
    if walks and len(numbered or listing.frames) < max(_FEWEST_FRAMES, walks + 1):
        return listing.frames
    return [path for path in listing.frames if numbered and not re.search(r"\d", path.stem)]
