"""Finding the walks in a folder tree."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gaitzoo.data.listing import list_folder
from gaitzoo.data.omissions import Omissions
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.files import StrPath, as_path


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


def find_walks(root: StrPath, omissions: Omissions | None = None) -> list[Walk]:
    """List the mask folders and clip files at any depth, in numeric order, without reading them.

    Every other path under ``root`` is noted in ``omissions``, with its reason.
    """
    root, unused = as_path(root), dict[Path, str]()
    if not root.is_dir():
        raise DatasetError(f"{root} is not a folder")
    walks = list(_walks(root, (), frozenset(), unused))
    if not walks:
        found = name_some(f"{path.name} ({reason})" for path, reason in unused.items())
        raise DatasetError(f"{root} has no mask images or array files at any depth; found {found}")
    if omissions is not None:
        omissions.unused |= {str(path): reason for path, reason in unused.items()}
    return walks


def _walks(
    folder: Path, key: tuple[str, ...], parents: frozenset[Path], unused: dict[Path, str]
) -> Iterator[Walk]:
    if (real := folder.resolve()) in parents:
        unused[folder] = "a link back up the tree"
        return
    try:
        listing = list_folder(folder)
    except OSError as error:
        unused[folder] = f"a folder that cannot be read: {error.strerror}"
        return
    unused |= listing.unused
    if listing.frames:
        yield Walk(key, folder)
    elif not listing.clips and not listing.folders:
        unused[folder] = "a folder with no walk"
    for path in listing.clips:
        # OpenGait names a sequence by its folder, and the pickle inside adds nothing.
        by_folder = len(key) >= 3 and len(listing.clips) == 1 and path.suffix.lower() == ".pkl"
        yield Walk(key if by_folder else (*key, path.stem), path)
    for child in listing.folders:
        yield from _walks(child, (*key, child.name), parents | {real}, unused)
