"""Enrolling folders of people, and identifying the walkers in other folders."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass

from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.omissions import Omissions
from gaitzoo.errors import GalleryError
from gaitzoo.files import StrPath, as_path
from gaitzoo.inference import gallery_file
from gaitzoo.inference.gallery import FEWEST_FRAMES, Gallery, Identification, Model
from gaitzoo.inference.paths import embed_paths, embed_people
from gaitzoo.runtime.footage import OneWalker
from gaitzoo.tables import to_csv


def open_gallery(
    model: Model,
    path: StrPath,
    omissions: Omissions,
    false_accept_rate: float | None = None,
    save: StrPath | None = None,
) -> Gallery:
    """Load a saved gallery, or enrol a folder of people and note what could not be used.

    With ``save``, a folder's people join those who are in that file already.
    """
    with gallery_file.locked(save) if save else nullcontext():
        if as_path(path).is_dir():
            kept = save and gallery_file.exists(save)
            gallery = Gallery.load(save, model) if save and kept else Gallery(model)
            enrol(gallery, [path], None, omissions)
        else:
            gallery = Gallery.load(path, model)
        if false_accept_rate is not None:
            gallery.calibrate(false_accept_rate)
        if save:
            gallery.save(save)
    return gallery


@contextmanager
def editing(path: StrPath, model: Model | None = None) -> Iterator[Gallery]:
    """Yield a saved gallery and save it again, while other writers wait.

    Given a model, it starts a gallery where there is none.
    """
    with gallery_file.locked(path):
        new = model is not None and not gallery_file.exists(path)
        gallery = Gallery(model) if new and model else Gallery.load(path, model)
        yield gallery
        gallery.save(path)


def enrol(
    gallery: Gallery,
    paths: Sequence[StrPath],
    person: str | None,
    omissions: Omissions,
    walker: OneWalker | None = None,
) -> None:
    """Add one person's clips; or, without a name, folders of ``<person>/.../<sequence>``."""
    if person is not None:
        groups = [embed_paths(gallery.embedder, paths, walker=walker)]
    elif loose := [path for path in paths if as_path(path).is_file()]:
        raise GalleryError(f"{loose[0]} is one clip; say whose it is with --person")
    else:
        groups = [embed_people(gallery.embedder, GaitDataset(p, cache_bytes=0)) for p in paths]
    for group in (group.at_least(FEWEST_FRAMES) for group in groups):
        omissions.add(group.omissions)
        gallery.add_embeddings(person or group.people, group.embeddings)


@dataclass(frozen=True)
class Answers:
    """Each probe's result, by its path."""

    results: dict[str, Identification]
    threshold: float | None

    def rows(self) -> list[dict[str, str]]:
        """Return a row for each probe and rank."""
        return [
            {
                "probe": probe,
                "rank": str(rank),
                "person": match.person,
                "distance": f"{match.distance:.4f}",
                "verdict": result.verdict if rank == 1 else "",
            }
            for probe, result in self.results.items()
            for rank, match in enumerate(result.ranking, start=1)
        ]

    def to_csv(self) -> str:
        return to_csv(self.rows())

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


def identify_paths(
    gallery: Gallery, paths: Sequence[StrPath], k: int, omissions: Omissions
) -> Answers:
    """Look up every clip in these files and folder trees, and note what could not be read."""
    probes = embed_paths(gallery.embedder, paths)
    omissions.add(probes.omissions)
    results = gallery.search(probes.embeddings, k, probes.lengths)
    return Answers(dict(zip(probes.names, results, strict=True)), gallery.threshold)
