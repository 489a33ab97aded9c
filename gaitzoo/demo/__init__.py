"""The bundled weights at work on rendered walkers that they never saw."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gaitzoo.data import find_walks, read_clip
from gaitzoo.data.tree import Walk
from gaitzoo.files import StrPath, atomic_file
from gaitzoo.inference import Gallery
from gaitzoo.inference.gallery import Match
from gaitzoo.zoo import create_model

#: ``enrolled/<person>/<walk>.gif`` and ``probes/<person>/<walk>.gif``.
WALKERS = Path(__file__).parent / "walkers"
_SHOWN, _TILE = 3, (200, 86)


@dataclass(frozen=True)
class Outcome:
    """Each probe's nearest people."""

    enrolled: list[Walk]
    rankings: dict[Walk, tuple[Match, ...]]

    def rows(self) -> list[dict[str, str]]:
        return [
            {
                "Probe": probe.name,
                **{f"Rank {rank}": _caption(match) for rank, match in enumerate(ranking, start=1)},
                "Right": "yes" if ranking[0].person == probe.person else "no",
            }
            for probe, ranking in self.rankings.items()
        ]

    def summary(self) -> str:
        right = sum(ranking[0].person == probe.person for probe, ranking in self.rankings.items())
        people = len({walk.person for walk in self.enrolled})
        return (
            f"{right} of {len(self.rankings)} probes ranked their own person first, among {people} "
            "rendered people.\nExpect more errors among more people, and on real footage."
        )

    def save_picture(self, path: StrPath) -> None:
        """Draw a row for each probe: itself, then an enrolled walk of each of its matches."""
        width, height = _TILE
        picture = Image.new("RGB", ((1 + _SHOWN) * width, len(self.rankings) * height))
        example = {walk.person: walk for walk in self.enrolled}
        for row, (probe, ranking) in enumerate(self.rankings.items()):
            picture.paste(_tile(probe, f"probe {probe.name}", "white"), (0, row * height))
            for rank, match in enumerate(ranking, start=1):
                colour = "lightgreen" if match.person == probe.person else "grey"
                tile = _tile(example[match.person], f"{rank}. {_caption(match)}", colour)
                picture.paste(tile, (rank * width, row * height))
        with atomic_file(path) as scratch:
            picture.save(scratch)


def run() -> Outcome:
    """Enrol the bundled walkers, and rank them for each of their other walks."""
    model = create_model("gat_micro", pretrained=True)
    enrolled, probes = find_walks(WALKERS / "enrolled"), find_walks(WALKERS / "probes")
    gallery = Gallery(model)
    for walk in enrolled:
        gallery.add(walk.person, walk.path)
    results = gallery.search(gallery.embedder([probe.path for probe in probes]), _SHOWN)
    return Outcome(
        enrolled, {probe: result.ranking for probe, result in zip(probes, results, strict=True)}
    )


def _caption(match: Match) -> str:
    return f"{match.person} ({match.distance:.2f})"


def _tile(walk: Walk, caption: str, colour: str) -> Image.Image:
    frames = read_clip(walk.path).numpy()[:16:4, :, 10:54]
    tile = Image.new("RGB", _TILE)
    tile.paste(colour, (8, 18), Image.fromarray(np.hstack(list(frames))))
    ImageDraw.Draw(tile).text((12, 4), caption, colour)
    return tile
