"""Telling whether two models give embeddings that can be compared."""

from typing import Any

import torch

from gaitzoo.errors import GalleryError, name_some
from gaitzoo.models import GaitModel
from gaitzoo.runtime import Embedder, OnnxModel
from gaitzoo.runtime.embedder import sample_clip
from gaitzoo.zoo.tensors import fingerprint

#: The embedding of a fixed clip, which shows the edits that tensors and options do not.
_OUTPUT, _FILE = "output", "file"
_TOLERANCE, _KEPT_VALUES = 5e-3, 256


@torch.no_grad()
def describe_weights(embedder: Embedder) -> dict[str, Any]:
    """Return all that decides a model's embeddings, as JSON values."""
    model = embedder.model
    clip = torch.from_numpy(sample_clip(embedder.preprocessing.frame_shape))[None]
    if isinstance(model, OnnxModel):
        tensors = model.file_hash if model.quantised else model.provenance.fingerprint
        facts = {"tensors": tensors, _FILE: model.file_hash, **(model.options or {})}
        output = model(clip)
    else:
        options = model.embedding_options() if isinstance(model, GaitModel) else {}
        facts = {"tensors": fingerprint(model.state_dict()), **options}
        device = next(model.parameters(), clip).device
        with (
            torch.autocast(device.type, enabled=False),
            torch.backends.cudnn.flags(allow_tf32=False),
        ):
            output = model(clip.to(device))
    values = output.flatten()
    return facts | {_OUTPUT: values[:: max(len(values) // _KEPT_VALUES, 1)].float().tolist()}


def check_weights(made_by: dict[str, Any], given: dict[str, Any], gallery: object) -> None:
    """Refuse other weights. What only one side records, as an older file may, is no difference."""
    if made_by["tensors"] == given.get(_FILE):  # Format 1 knew an exported model by its file.
        return
    shared = [name for name in made_by if name in given and name not in (_OUTPUT, _FILE)]
    differences = [name for name in shared if made_by[name] not in (None, given[name])]
    if not differences and _OUTPUT in made_by:
        then, now = torch.tensor(made_by[_OUTPUT]), torch.tensor(given[_OUTPUT])
        if then.shape != now.shape or not (then - now).norm() <= _TOLERANCE * then.norm():
            differences = ["what the model computes, so it was edited"]
    if differences:
        raise GalleryError(
            f"{gallery} was made with other weights (differing in {name_some(differences)}), and "
            "their distances cannot be compared; use those, or enrol everyone again"
        )
