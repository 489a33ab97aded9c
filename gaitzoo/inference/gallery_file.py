"""A gallery on disk: one safetensors file, with the names in its header."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from gaitzoo.errors import GalleryError, explain, name_some
from gaitzoo.files import StrPath, atomic_file, check_version
from gaitzoo.inference.onnx.runtime import OnnxModel
from gaitzoo.zoo.tensors import fingerprint, unwrap

FORMAT_VERSION = 1
_HEADER, _EMBEDDINGS = "gaitzoo.gallery", "embeddings"
#: Options that leave an embedding as it is, or that the tensors already settle.
_IRRELEVANT = {"num_classes", "drop_path", "train_backbone", "train_language"}


@dataclass(frozen=True)
class Stored:
    """The person of each of the embeddings ``[N, P, D]``, and what made them."""

    people: list[str]
    embeddings: Tensor
    threshold: float | None
    weights: dict[str, Any]


def describe_weights(model: nn.Module | OnnxModel) -> dict[str, Any]:
    """Return all that decides a model's embeddings."""
    if isinstance(model, OnnxModel):
        return {"tensors": model.fingerprint}
    model = unwrap(model)
    options = model.config.to_dict()
    options |= options.pop("backbone_options", {})
    relevant = {name: value for name, value in options.items() if name not in _IRRELEVANT}
    return {"tensors": fingerprint(model.state_dict()), **relevant}


def check_weights(made_by: dict[str, Any], given: dict[str, Any], gallery: object) -> None:
    """Refuse other weights. An option that a later release has added is not a difference."""
    if differences := [name for name, value in made_by.items() if given.get(name) != value]:
        raise GalleryError(
            f"{gallery} was made with other weights (differing in {name_some(differences)}), and "
            "their distances cannot be compared; use those, or enrol everyone again"
        )


def write_gallery(path: StrPath, stored: Stored) -> None:
    """Write a gallery, over an earlier one but over no other file."""
    if Path(path).exists() and Path(path).stat().st_size:
        _read_header(path)
    header = {
        "format_version": FORMAT_VERSION,
        "people": stored.people,
        "threshold": stored.threshold,
        "weights": stored.weights,
    }
    with atomic_file(path) as scratch:
        save_file({_EMBEDDINGS: stored.embeddings}, scratch, {_HEADER: json.dumps(header)})
        scratch.chmod(0o600)


def read_gallery(path: StrPath, weights: dict[str, Any]) -> Stored:
    """Read a gallery that ``weights`` made."""
    header = _read_header(path)
    check_weights(header["weights"], weights, path)
    with safe_open(path, "pt") as file:
        embeddings = file.get_tensor(_EMBEDDINGS).clone()
    if len(embeddings) != len(header["people"]):
        raise GalleryError(f"{path} is damaged: its names and embeddings do not pair up")
    return Stored(header["people"], embeddings, header["threshold"], header["weights"])


def _read_header(path: StrPath) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get(_HEADER, "{}"))
        check_version(header, FORMAT_VERSION)
    except (OSError, ValueError, SafetensorError) as error:
        raise GalleryError(f"{path} is not a gallery that can be used: {explain(error)}") from error
    return header
