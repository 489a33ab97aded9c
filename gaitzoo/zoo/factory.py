"""``create_model``: from a name or a source to a model."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, overload

from torch import Tensor

from gaitzoo.errors import WeightsError, unknown
from gaitzoo.files import StrPath, as_path
from gaitzoo.models import FeatureExtractor, GaitModel
from gaitzoo.models.registry import VARIANTS, Variant, find_variant
from gaitzoo.provenance import Provenance
from gaitzoo.zoo import checkpoint, folder, hub, opengait, tensors
from gaitzoo.zoo.inputs import INPUT_OPTIONS, fit_to_input
from gaitzoo.zoo.table import BUNDLED, BUNDLED_BY_TAG, OPENGAIT_TERMS, WEIGHTS
from gaitzoo.zoo.warm_start import warm_start

log = logging.getLogger(__name__)

ORG_VARIABLE = "GAITZOO_HUB_ORG"
_HUB, _LOCAL = "hf-hub:", "local-dir:"


@overload
def create_model(
    name: StrPath, pretrained: bool | None = None, *, features_only: Literal[True], **options: Any
) -> FeatureExtractor: ...
@overload
def create_model(name: StrPath, pretrained: bool | None = None, **options: Any) -> GaitModel: ...
def create_model(
    name: StrPath,
    pretrained: bool | None = None,
    *,
    checkpoint_path: StrPath | None = None,
    init_from: StrPath | GaitModel | None = None,
    features_only: bool = False,
    out_indices: Sequence[int] | None = None,
    **options: Any,
) -> GaitModel | FeatureExtractor:
    """Build a model on the CPU. With weights it comes back in evaluation mode.

    Args:
        name: an architecture from ``list_models``; or weights, as ``"gat_micro.synth"``,
            ``"hf-hub:org/name@revision"``, ``"local-dir:folder"`` or a model folder's path.
        pretrained: load weights. The default is no for an architecture, and yes for the rest.
        checkpoint_path: load this OpenGait, GLGait or gaitzoo state dict, with its own classes.
        init_from: take the stages that fit from this model, or from the weights of this name.
        features_only: return the stages alone, which give the maps at ``out_indices``, or all.
        **options: fields of the family's config. Loading is strict, except that a new
            ``num_classes`` replaces the classifier, and ``in_chans`` and ``img_size`` adapt the
            weights and log how.
    """
    if out_indices is not None and not features_only:
        raise ValueError("out_indices goes with features_only=True")
    name = resolve(name)
    if pretrained is None:
        pretrained = is_source(name) and checkpoint_path is None and init_from is None
    if pretrained + (checkpoint_path is not None) + (init_from is not None) > 1:
        raise ValueError("give only one of pretrained=True, checkpoint_path and init_from")
    if pretrained:
        model = _from_source(name, options) if is_source(name) else _published(name, options)
    else:
        variant = _stored_variant(name) if is_source(name) else find_variant(name)
        if checkpoint_path is not None:
            model = _from_checkpoint(variant, as_path(checkpoint_path), options)
        else:
            model = variant.build(variant.config.with_options(**options))
    if isinstance(init_from, str | os.PathLike):
        init_from = create_model(init_from, pretrained=True)
    if init_from is not None:
        warm_start(model, tensors.unwrap(init_from))
    elif model.provenance.terms:
        log.warning("%s: %s", name, " ".join(model.provenance.terms))
    return FeatureExtractor(model, out_indices) if features_only else model


def is_source(name: str) -> bool:
    """Say whether ``name`` points to saved weights, not to the registry."""
    return name.startswith((_HUB, _LOCAL))


def resolve(name: StrPath) -> str:
    """Turn a tag or a path into a source. An architecture and a source stay as they are."""
    if not isinstance(name, str):
        return _LOCAL + os.fspath(name)
    if is_source(name) or name in VARIANTS:
        return name
    if name in BUNDLED_BY_TAG:
        return f"{_LOCAL}{BUNDLED_BY_TAG[name]}"
    if as_path(name).is_dir():
        return _LOCAL + name
    if re.search(r"[/\\]", name):
        raise WeightsError(f"there is no model folder {name}; for the Hub, write {_HUB}org/name")
    architecture, _, tag = name.partition(".")
    if tag and architecture in VARIANTS and (organisation := os.environ.get(ORG_VARIABLE)):
        return f"{_HUB}{organisation}/{name}"
    raise ValueError(unknown("model", name, [*VARIANTS, *(BUNDLED_BY_TAG if tag else ())]))


def check_unambiguous(name: StrPath) -> None:
    """Refuse a name from a command line that is both a model of the zoo and a model folder here."""
    if (name in VARIANTS or name in BUNDLED_BY_TAG) and Path(name, folder.CONFIG).exists():
        raise ValueError(
            f"{name} is both a model of the zoo and a model folder here; write ./{name} for the "
            "folder, or rename it"
        )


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
        root = as_path(source.removeprefix(_LOCAL))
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
    as_stored = {name: getattr(config, name) for name in ("num_classes", *INPUT_OPTIONS)}
    model = tensors.on_meta_device(variant, wanted.with_options(**as_stored))
    state = folder.read_tensors(path := get_tensors(), model, provenance)
    if INPUT_OPTIONS & options.keys():
        before = model.frame_shape
        model = tensors.on_meta_device(variant, wanted.with_options(num_classes=config.num_classes))
        state |= fit_to_input(state, model, options)
        if model.frame_shape == before:
            config = config.with_options(img_size=wanted.img_size)
        else:
            _report_new_input(model)
    tensors.fill(model, state, path)
    provenance = provenance.with_options(seen=folder.read_seen(path))
    changed = {name for name in options if getattr(wanted, name) != getattr(config, name)}
    if changed & model.embedding_options().keys():
        # Such as rope=False: the same tensors, but not the model that earned the scores.
        provenance = provenance.inherited()
    return _finish(model, wanted.num_classes, provenance, state)


def _from_checkpoint(
    variant: Variant, path: Path, options: dict[str, Any], provenance: Provenance | None = None
) -> GaitModel:
    wanted = variant.config.with_options(**options)
    model, state = tensors.on_meta_device(variant, wanted), checkpoint.read_checkpoint(path)
    if opengait.is_foreign(state):
        state = opengait.convert(state, model)
        provenance = provenance or Provenance(alignment="exact", terms=(OPENGAIT_TERMS,))
    elif path.suffix == ".safetensors":
        provenance = Provenance(seen=folder.read_seen(path))
    state |= (fitted := fit_to_input(state, model, options))
    if (
        provenance
        and provenance.trained_on
        and (fitted or model.input_size != type(model).input_size)
    ):
        _report_new_input(model)
        provenance = provenance.inherited()
    classifier = state.get(tensors.CLASSIFIER)
    model.reset_classifier(0 if classifier is None else classifier.shape[-1])
    tensors.check_shapes(model, {key: tensor.shape for key, tensor in state.items()}, path)
    tensors.fill(model, state, path)
    classes = wanted.num_classes if "num_classes" in options else model.num_classes
    return _finish(model, classes, provenance or Provenance(), state)


def _report_new_input(model: GaitModel) -> None:
    shape = "x".join(map(str, model.frame_shape))
    log.warning("these weights were not trained on frames of %s, so fine-tune them", shape)


def _finish(
    model: GaitModel, num_classes: int, provenance: Provenance, loaded: dict[str, Tensor]
) -> GaitModel:
    if num_classes != model.num_classes:
        model.reset_classifier(num_classes)
    state = model.state_dict()
    converted = any(loaded.get(key, tensor).dtype != tensor.dtype for key, tensor in state.items())
    if converted or provenance.fingerprint is None:
        provenance = provenance.with_options(fingerprint=tensors.fingerprint(state))
    model.provenance = provenance
    return model
