"""Embedding every clip under some paths, by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gaitzoo.data.clip import Alignment, Omissions, try_frames
from gaitzoo.data.tree import find_walks
from gaitzoo.distances import distance
from gaitzoo.errors import ClipError
from gaitzoo.files import StrPath, atomic_file
from gaitzoo.inference.embedding import embed_readable
from gaitzoo.inference.onnx.runtime import OnnxModel


@dataclass(frozen=True)
class Embedded:
    """The clips that could be read, their embeddings ``[N, P, D]``, and what was left out."""

    names: list[str]
    embeddings: Tensor
    omissions: Omissions

    def nearest(self) -> list[dict[str, str]]:
        """Return a table row for each clip, with the nearest other clip and its distance."""
        rows = []
        for start in range(0, len(self.names), 256):
            distances = distance(self.embeddings[start : start + 256], self.embeddings)
            distances.diagonal(start).fill_(torch.inf)
            for name, (apart, index) in zip(
                self.names[start:], zip(*distances.min(1), strict=True), strict=False
            ):
                match = (self.names[index], f"{apart:.4f}") if len(self.names) > 1 else ("-", "-")
                rows.append({"Clip": name, "Nearest": match[0], "Distance": match[1]})
        return rows

    def save(self, path: StrPath) -> None:
        """Write ``names`` and ``embeddings`` to a ``.npz`` that only its owner can read."""
        with atomic_file(path) as scratch, scratch.open("wb") as file:
            scratch.chmod(0o600)
            np.savez(
                file,
                names=np.array(self.names),
                embeddings=self.embeddings.float().numpy(force=True),
            )


def embed_paths(
    model: nn.Module | OnnxModel,
    paths: Sequence[StrPath],
    *,
    alignment: Alignment = "clean",
    progress: bool | None = None,
) -> Embedded:
    """Embed every clip in these files and folder trees, going on past damaged ones."""
    found: list[Path] = []
    for path in map(Path, paths):
        found += [path] if path.is_file() else [walk.path for walk in find_walks(path)]
    omissions = Omissions()
    kept, embeddings = embed_readable(
        model, found, partial(try_frames, alignment=alignment, omissions=omissions), progress
    )
    if not kept:
        raise ClipError(omissions.clips[0] if omissions.clips else "no clips were given")
    return Embedded([str(path) for path in kept], embeddings, omissions)
