"""``create_model``: from a name or a source to a model."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gaitzoo.errors import WeightsError, unknown
from gaitzoo.files import StrPath
from gaitzoo.models import GaitModel
from gaitzoo.models.registry import VARIANTS, Variant, find_variant
from gaitzoo.provenance import Provenance
from gaitzoo.zoo import folder, hub, opengait, tensors
from gaitzoo.zoo.table import BUNDLED, BUNDLED_BY_TAG, OPENGAIT_TERMS, WEIGHTS
from gaitzoo.zoo.warm_start import warm_start

log = logging.getLogger(__name__)

ORG_VARIABLE = "GAITZOO_HUB_ORG"
_HUB, _LOCAL = "hf-hub:", "local-dir:"


def create_model(
    name: str,
    pretrained: bool | None = None,
    *,
    checkpoint_path: StrPath | None = None,
    init_from: str | GaitModel | None = None,
    **options: Any,
) -> GaitModel:
    """Build a model on the CPU. With weights it comes back in evaluation mode.

    Args:
        name: an architecture from ``list_models``; or weights, as ``"gat_nano.synth"``,
            ``"hf-hub:org/name@revision"`` or ``"local-dir:folder"``.
        pretrained: load weights. The default is no for an architecture, and yes for the rest.
        checkpoint_path: load this OpenGait, GLGait or gaitzoo state dict.
        init_from: take the stages that fit from this model, or from the weights of this name.
        **options: fields of the family's config. Loading is strict, except that a new
            ``num_classes`` replaces the classifier and 0 removes it.
    """
    if not is_source(name) and "." in name and name not in VARIANTS:
        name = _tagged_source(name)
    if pretrained is None:
        pretrained = is_source(name) and checkpoint_path is None and init_from is None
    if pretrained + (checkpoint_path is not None) + (init_from is not None) > 1:
        raise ValueError("give only one of pretrained=True, checkpoint_path and init_from")
    if pretrained:
        model = _from_source(name, options) if is_source(name) else _published(name, options)
    else:
        variant = _stored_variant(name) if is_source(name) else find_variant(name)
        if checkpoint_path is not None:
            model = _from_checkpoint(variant, Path(checkpoint_path), options)
        else:
            model = variant.build(variant.config.with_options(**options))
    if isinstance(init_from, str):
        init_from = create_model(init_from, pretrained=True)
    if init_from is not None:
        warm_start(model, tensors.unwrap(init_from))
    elif model.provenance.terms:
        log.warning("%s: %s", name, " ".join(model.provenance.terms))
    return model


def is_source(name: str) -> bool:
    """Say whether ``name`` points to saved weights, not to the registry."""
    if not isinstance(name, str):
        raise TypeError(f"expected a model name; for a folder pass 'local-dir:{name}'")
    return name.startswith((_HUB, _LOCAL))


def as_source(name: str) -> str:
    """Let a model folder's path stand for ``local-dir:``, where no model has that name."""
    taken = name in VARIANTS or name in BUNDLED_BY_TAG
    return _LOCAL + name if not taken and Path(name).is_dir() else name


def _tagged_source(name: str) -> str:
    """Find ``<architecture>.<tag>`` in the package, or else in the user's Hub organisation."""
    if name in BUNDLED_BY_TAG:
        return f"{_LOCAL}{BUNDLED_BY_TAG[name]}"
    architecture = name.partition(".")[0]
    if architecture in VARIANTS and (organisation := os.environ.get(ORG_VARIABLE)):
        return f"{_HUB}{organisation}/{name}"
    raise ValueError(unknown("model", name, [*BUNDLED_BY_TAG, *VARIANTS]))


def _published(name: str, options: dict[str, Any]) -> GaitModel:
    variant = find_variant(name)
    variant.config.with_options(**options)  # A typo should not cost a download.
    if name in BUNDLED:
        return _from_source(f"{_LOCAL}{BUNDLED[name]}", options)
    if entry := WEIGHTS.get(name):
        path = hub.download(entry.repository, entry.path, refresh=False)
        return _from_checkpoint(variant, path, options, entry.provenance)
    if organisation := os.environ.get(ORG_VARIABLE):
        return _from_source(f"{_HUB}{organisation}/{name}", options, promised=variant)
    available = ", ".join([*BUNDLED, *WEIGHTS])
    dataset = f" --dataset {variant.dataset}" if variant.dataset else ""
    raise WeightsError(
        f"we know of no published weights for {name}, and {ORG_VARIABLE} names no organisation "
        f"that has them. These have weights: {available}. To make your own, run "
        f"`gaitzoo train {name} --data DIR{dataset} --out RUN --push-to-hub ORG/{name}` "
        f"and set {ORG_VARIABLE}=ORG"
    )


def _locate(source: str) -> tuple[Path, Callable[[], Path]]:
    """Return a source's config.json, and a function that gets the tensors beside it."""
    if source.startswith(_LOCAL):
        root = Path(source.removeprefix(_LOCAL)).expanduser()
        return root / folder.CONFIG, lambda: root / folder.TENSORS
    repository, _, revision = source.removeprefix(_HUB).partition("@")
    config = hub.download(repository, folder.CONFIG, revision or None)
    # The cache names the folder after the commit, so both files come from the same one.
    return config, lambda: hub.download(repository, folder.TENSORS, config.parent.name)


def _stored_variant(source: str) -> Variant:
    variant, config, _ = folder.read_config(_locate(source)[0])
    return replace(variant, config=config)


def _from_source(
    source: str, options: dict[str, Any], promised: Variant | None = None
) -> GaitModel:
    config_path, get_tensors = _locate(source)
    variant, config, provenance = folder.read_config(config_path)
    if promised and (
        variant.name != promised.name or promised.dataset not in (None, provenance.trained_on)
    ):
        raise WeightsError(
            f"{source} holds {variant.name} trained on "
            f"{provenance.trained_on or 'no recorded data'}, which is not what {promised.name} "
            f"promises. Load it as {source!r} to use it anyway"
        )
    wanted = config.with_options(**options)
    model = tensors.skeleton(variant, wanted.with_options(num_classes=config.num_classes))
    tensors.fill(model, folder.read_tensors(get_tensors(), model, provenance))
    return _finish(model, wanted.num_classes, provenance)


def _from_checkpoint(
    variant: Variant, path: Path, options: dict[str, Any], provenance: Provenance | None = None
) -> GaitModel:
    wanted = variant.config.with_options(**options)
    model, state = tensors.skeleton(variant, wanted), opengait.read_checkpoint(path)
    if opengait.is_foreign(state):
        state = opengait.convert(state, model)
        provenance = provenance or Provenance(alignment="exact", terms=(OPENGAIT_TERMS,))
    if "num_classes" in options:
        classifier = state.get(tensors.CLASSIFIER)
        model.reset_classifier(0 if classifier is None else classifier.shape[-1])
    tensors.check_shapes(model, {key: tensor.shape for key, tensor in state.items()}, path)
    tensors.fill(model, state)
    return _finish(model, wanted.num_classes, provenance or Provenance())


def _finish(model: GaitModel, num_classes: int, provenance: Provenance) -> GaitModel:
    if num_classes != model.num_classes:
        model.reset_classifier(num_classes)
    # Hashed again, since loading may have changed the tensors' types.
    model.provenance = provenance.with_options(fingerprint=tensors.fingerprint(model.state_dict()))
    return model
