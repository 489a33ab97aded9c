"""Fitting trained weights to another number of channels or another frame size."""

import logging
from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from gaitzoo import layers
from gaitzoo.models import GaitModel

log = logging.getLogger(__name__)

INPUT_OPTIONS = {"in_chans", "img_size"}


def fit_to_input(
    state: Mapping[str, Tensor], model: GaitModel, options: Mapping[str, Any]
) -> dict[str, Tensor]:
    """Return the tensors of ``state`` that these options change, changed to fit ``model``."""
    modules, fitted = dict(model.stages.named_modules(prefix="stages")), {}
    first = next((name for name in modules if isinstance(modules[name], layers.Conv)), None)
    for key, wanted in model.state_dict().items():
        owner, found = key.rpartition(".")[0], state.get(key)
        if found is None or found.shape == wanted.shape or found.ndim != wanted.ndim:
            continue
        if "in_chans" in options and key == f"{first}.weight":
            # Equal channels then give what one of them gave.
            share = found.sum(1, keepdim=True) / model.in_chans
            fitted[key], how = share.repeat_interleave(model.in_chans, 1), "shared out"
        elif "img_size" in options and isinstance(
            modules.get(owner), layers.Global2D | layers.Global3D
        ):
            images = found.float().reshape(-1, *found.shape[-3:]).movedim(-1, 1)
            resized = F.interpolate(images, wanted.shape[-3:-1], mode="bicubic").movedim(1, -1)
            fitted[key], how = (
                resized.reshape(*found.shape[:-3], *resized.shape[1:]),
                "interpolated",
            )
        else:
            continue
        log.warning("%s: %s from %s to %s", key, how, list(found.shape), list(wanted.shape))
    return fitted
