"""Finding the walks in a folder tree."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gaitzoo.data.listing import holds_frames, list_folder
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.files import StrPath


@dataclass(frozen=True)
class Walk:
    """One sequence: its folders from the person's down, and where its frames are."""

    key: tuple[str, ...]
    path: Path

    @property
    def person(self) -> str:
        return self.key[0]

    @property
    def name(self) -> str:
        return "/".join(self.key)


def find_walks(root: StrPath) -> list[Walk]:
    """List the mask folders and packed clips at any depth, in numeric order. None is opened."""
    root = Path(root).expanduser()
    if not root.is_dir():
        raise DatasetError(f"{root} is not a folder")
    walks = list(_walks(root, (), frozenset()))
    if not walks:
        found = name_some(sorted(path.name for path in root.iterdir())) or "nothing"
        raise DatasetError(
            f"{root} has no mask images, .npy or .pkl files at any depth; it holds {found}"
        )
    return walks


def _walks(folder: Path, key: tuple[str, ...], parents: frozenset[Path]) -> Iterator[Walk]:
    if (real := folder.resolve()) in parents:  # A link back up the tree.
        return
    listing = list_folder(folder)
    if holds_frames(listing):
        yield Walk(key, folder)
    for path in [] if holds_frames(listing) else listing.clips:
        # OpenGait names a sequence by its folder, and the pickle inside adds nothing.
        by_folder = len(key) >= 3 and len(listing.clips) == 1 and path.suffix.lower() == ".pkl"
        yield Walk(key if by_folder else (*key, path.stem), path)
    for child in listing.folders:
        yield from _walks(child, (*key, child.name), parents | {real})
