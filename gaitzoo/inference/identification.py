"""Identifying the walkers in some folders among the people in another."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from torch import nn

from gaitzoo.data.clip import Omissions
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.files import StrPath, csv_text
from gaitzoo.inference.embedding import embed_readable
from gaitzoo.inference.gallery import Gallery, Identification
from gaitzoo.inference.onnx.runtime import OnnxModel
from gaitzoo.inference.paths import embed_paths


def open_gallery(model: nn.Module | OnnxModel, path: StrPath, omissions: Omissions) -> Gallery:
    """Load a saved gallery, or enrol a folder of people and note what could not be read."""
    if not Path(path).is_dir():
        return Gallery.load(path, model)
    dataset, gallery = GaitDataset(path, cache_bytes=0), Gallery(model)
    kept, embeddings = embed_readable(
        model, range(len(dataset)), partial(dataset.try_read, omissions=omissions), None
    )
    if not kept:
        raise omissions.nothing_left()
    gallery.add_embeddings([dataset.walks[index].person for index in kept], embeddings)
    return gallery


@dataclass(frozen=True)
class Answers:
    """Each probe's result, by its path."""

    results: dict[str, Identification]
    threshold: float | None

    def rows(self) -> list[dict[str, str]]:
        """Return a row for each probe and rank. Verdicts appear only with a threshold."""
        rows = []
        for probe, result in self.results.items():
            for rank, match in enumerate(result.ranking, start=1):
                rows.append(
                    {
                        "probe": probe,
                        "rank": str(rank),
                        "person": match.person,
                        "distance": f"{match.distance:.4f}",
                    }
                )
                if self.threshold is not None:
                    rows[-1]["verdict"] = (
                        "" if rank > 1 else "match" if result.person else "unknown"
                    )
        return rows

    def to_csv(self) -> str:
        rows = self.rows()
        return csv_text([list(rows[0]), *(row.values() for row in rows)])

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


def identify_paths(
    gallery: Gallery, paths: Sequence[StrPath], k: int, omissions: Omissions
) -> Answers:
    """Look up every clip in these files and folder trees, and note what could not be read."""
    probes = embed_paths(gallery.model, paths)
    omissions.add(probes.omissions)
    return Answers(
        dict(zip(probes.names, gallery.search(probes.embeddings, k), strict=True)),
        gallery.threshold,
    )
