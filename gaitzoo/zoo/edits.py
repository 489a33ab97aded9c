"""Finding where a model is no longer what its name and config would build."""

from collections.abc import Iterator

import torch
from torch import nn

from gaitzoo.errors import WeightsError, name_some
from gaitzoo.models import GaitModel
from gaitzoo.models.backbone import FrameRule
from gaitzoo.models.registry import VARIANTS, Variant
from gaitzoo.models.stock import evaluating, is_altered, own_attributes
from gaitzoo.zoo.tensors import on_meta_device

#: Attributes that leave an embedding as it is.
_HARMLESS = {"name", "grad_checkpointing", "drop_path", "p", "momentum", "inplace", "trained"}
#: A language model is loaded by its own library, and not built from our config.
_LANGUAGE_MODEL = "language.model"


def check_reloads(model: GaitModel) -> Variant:
    """Return the variant that rebuilds a model, or refuse a model that would load as another."""
    if found := edits(model):
        raise WeightsError(
            f"this model would load as another, since it was changed ({name_some(found, 3)}). Make "
            "the change in the __init__ of a subclass, and give that a name with "
            "gaitzoo.models.register"
        )
    variant = _variant(model)
    assert variant is not None
    return variant


def edits(model: GaitModel) -> list[str]:
    """Describe each change since a model was built that its saved folder could not hold."""
    if (variant := _variant(model)) is None:
        return [f"{type(model).__name__} is not registered"]
    fresh = on_meta_device(variant, model.config)
    if found := list(_differences(_parts(model), _parts(fresh))):
        return found
    # A hook that only watches changes nothing, and only running it can tell.
    altered = [name or "the model" for name, part in _parts(model).items() if is_altered(part)]
    if altered and not _same_output(model, fresh):
        return [f"{name} is hooked or patched" for name in altered]
    return []


def _variant(model: GaitModel) -> Variant | None:
    named = [VARIANTS[model.name]] if model.name in VARIANTS else []
    builds = (variant for variant in [*named, *VARIANTS.values()] if variant.family is type(model))
    return next(builds, named[0] if named else None)


def _parts(model: nn.Module) -> dict[str, nn.Module]:
    parts = model.named_modules(remove_duplicate=False)
    return {name: part for name, part in parts if not name.startswith(_LANGUAGE_MODEL)}


def _differences(ours: dict[str, nn.Module], built: dict[str, nn.Module]) -> Iterator[str]:
    for name in ours | built:
        mine, fresh, place = ours.get(name), built.get(name), name or "the model"
        if mine is None or fresh is None:
            yield f"{place} was {'removed' if mine is None else 'added'}"
        elif type(mine) not in (type(fresh), nn.SyncBatchNorm):
            yield f"{place} is {type(mine).__name__}, not {type(fresh).__name__}"
        elif _shapes(mine) != _shapes(fresh):
            yield f"{place} has other tensors"
        else:
            for key, value in own_attributes(mine).items():
                before = getattr(fresh, key, value)
                plain = isinstance(before, str | int | float | tuple | None)
                if key in _HARMLESS or key.startswith("_"):
                    continue
                if (plain and repr(before) != repr(value)) or (
                    isinstance(before, FrameRule) and type(before) is not type(value)
                ):
                    yield f"{place}.{key} is {value!r}, not {before!r}"


def _shapes(module: nn.Module) -> dict[str, torch.Size]:
    held = module._parameters | module._buffers
    return {key: tensor.shape for key, tensor in held.items() if tensor is not None}


@torch.no_grad()
def _same_output(model: GaitModel, fresh: GaitModel) -> bool:
    ours = _parts(model)
    for name, part in _parts(fresh).items():
        part._parameters, part._buffers = ours[name]._parameters, ours[name]._buffers
    if hasattr(model, "language"):
        fresh.language = model.language
    random = torch.Generator().manual_seed(0)
    clip = torch.rand(1, 9, *model.frame_shape, generator=random).round()
    clip = clip.to(next(model.parameters()).device)
    with evaluating(model):
        now, built = model(clip), fresh.eval()(clip)
    return now.shape == built.shape and bool((now - built).norm() <= 1e-6 * built.norm())
