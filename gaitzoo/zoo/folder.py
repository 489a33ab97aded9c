"""Model folders: config.json, model.safetensors and a model card."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from gaitzoo.config import Settings, frozen
from gaitzoo.errors import WeightsError
from gaitzoo.files import StrPath, as_path, atomic_folder, explain_unreadable, read_versioned
from gaitzoo.models import GaitModel, ModelConfig
from gaitzoo.models.registry import Variant, find_variant
from gaitzoo.provenance import Provenance
from gaitzoo.zoo.card import CARD_MARK, model_card
from gaitzoo.zoo.edits import check_reloads
from gaitzoo.zoo.tensors import check_finite, check_shapes, fingerprint, unwrap

FORMAT_VERSION = 2
CONFIG, TENSORS, CARD = "config.json", "model.safetensors", "README.md"
#: The name by which transformers knows these folders.
MODEL_TYPE = "gaitzoo"
SEEN = "gaitzoo.seen"


@frozen
class _Stored(Settings):
    """The fields of config.json."""

    format_version: int
    architecture: str
    config: dict[str, Any]
    input_size: tuple[int, int]
    provenance: Provenance
    model_type: str = MODEL_TYPE


def save_model(
    model: nn.Module,
    folder: StrPath,
    *,
    trained_on: str | None = None,
    licence: str | None = None,
    scores: Mapping[str, float] | None = None,
) -> Path:
    """Write a folder that ``create_model("local-dir:<folder>")`` loads.

    ``trained_on``, ``licence`` and ``scores`` (percentages) are recorded with the weights. Weights
    that changed since they were loaded lose their old training set and scores, and keep their
    terms. A model saved earlier in the folder is replaced; other people's files never are.
    A model that would load as another, since it was edited, is refused.
    """
    model, folder = unwrap(model), as_path(folder)
    architecture = check_reloads(model).name
    _refuse_foreign_files(folder)
    state = {key: tensor.detach().cpu().contiguous() for key, tensor in model.state_dict().items()}
    check_finite(state, "the model")
    stated = {"trained_on": trained_on, "licence": licence, "scores": scores}
    provenance = current_provenance(model, state).with_options(
        **{name: value for name, value in stated.items() if value is not None}
    )
    fields = _Stored(
        format_version=FORMAT_VERSION,
        architecture=architecture,
        config=model.config.to_dict(),
        input_size=model.input_size,
        provenance=provenance,
    ).to_dict()
    # Megabytes for a large training set, so it goes in the tensors' header.
    seen = fields["provenance"].pop("seen")
    with atomic_folder(folder) as scratch:
        save_file(state, scratch / TENSORS, {SEEN: seen} if seen else None)
        (scratch / CONFIG).write_text(json.dumps(fields, indent=2) + "\n", "utf-8")
        (scratch / TENSORS).chmod((scratch / CONFIG).stat().st_mode)
        card = folder / CARD
        if not card.exists() or CARD_MARK.encode() in card.read_bytes():
            (scratch / CARD).write_text(model_card(model, architecture, provenance), "utf-8")
    return folder


def current_provenance(model: GaitModel, state: Mapping[str, Tensor]) -> Provenance:
    """Return what is still true of a model whose tensors are now ``state``."""
    provenance, now = model.provenance, fingerprint(state)
    if provenance.fingerprint in (None, now):
        return provenance.with_options(fingerprint=now)
    return provenance.inherited().with_options(fingerprint=now)


def read_config(path: Path) -> tuple[Variant, ModelConfig, Provenance]:
    """Read a config.json."""
    try:
        stored = _Stored(**read_versioned(path, FORMAT_VERSION))
        variant = find_variant(stored.architecture, "if it is your own, import its module first")
        # An option newer than the file takes its class's default, which is the earlier behaviour.
        blank, fields = type(variant.config)(), stored.config
        if stored.format_version == 1:
            fields = fields | blank.format_1_options(fields)
        return variant, blank.with_options(**fields), stored.provenance
    except (OSError, ValueError, RecursionError) as error:
        raise WeightsError(f"cannot use {path}: {explain_unreadable(path, error)}") from error


def read_tensors(path: Path, model: GaitModel, provenance: Provenance) -> dict[str, Tensor]:
    """Read a model.safetensors, checking its header against ``model`` first."""
    try:
        with safe_open(path, "pt") as file:
            keys = file.keys()
            check_shapes(model, {key: file.get_slice(key).get_shape() for key in keys}, path)
        state = load_file(path)
    except (OSError, SafetensorError) as error:
        cause = explain_unreadable(path, error)
        raise WeightsError(f"{path} is missing, cut off or damaged: {cause}") from error
    if provenance.fingerprint not in (None, fingerprint(state)):
        raise WeightsError(
            f"{path} is damaged, or is not the file that its {CONFIG} describes. If you changed "
            f'it on purpose, set "fingerprint" to null there'
        )
    return state


def read_seen(path: Path) -> str:
    """Return a safetensors file's ``Provenance.seen``."""
    with safe_open(path, "pt") as file:
        return (file.metadata() or {}).get(SEEN, "")


def _refuse_foreign_files(folder: Path) -> None:
    if (folder / CONFIG).exists() or (folder / TENSORS).exists():
        try:
            read_config(folder / CONFIG)
        except WeightsError as error:
            raise WeightsError(f"not overwriting the files in {folder}: {error}") from None
