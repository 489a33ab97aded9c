"""Starting one model from the stages of another."""

import logging
from itertools import groupby

from torch import Tensor

from gaitzoo.errors import WeightsError
from gaitzoo.models import GaitModel, SwinGait

log = logging.getLogger(__name__)


def warm_start(model: GaitModel, donor: GaitModel) -> list[str]:
    """Copy every stage, pool or head layer that fits whole, and return and log their names."""
    own, offered = model.state_dict(), donor.state_dict()
    if isinstance(model, SwinGait):  # As published, it takes the first 15 of DeepGaitV2's 16 parts.
        offered |= {
            key: offered[key][: len(tensor)]
            for key, tensor in own.items()
            if key.startswith("head.") and key in offered and tensor.ndim
        }
    taken: dict[str, list[str]] = {}
    for unit, members in groupby(own, _unit):
        keys = list(members)
        if all(key in offered and offered[key].shape == own[key].shape for key in keys):
            taken[unit] = keys
    if "stages.0" not in taken:
        raise WeightsError(f"{donor.name} shares no stem with {model.name}, so it cannot start it")
    if "head.fc" not in taken:  # The neck and the classifier mean nothing without the FCs.
        taken = {unit: keys for unit, keys in taken.items() if not unit.startswith("head.")}
    copied: dict[str, Tensor] = {key: offered[key] for keys in taken.values() for key in keys}
    model.load_state_dict(own | copied)
    model.provenance = donor.provenance.inherited()
    fresh = [unit for unit, _ in groupby(own, _unit) if unit not in taken]
    log.warning(
        "took %s from %s; still untrained: %s",
        ", ".join(taken),
        donor.name,
        ", ".join(fresh) or "nothing",
    )
    return list(taken)


def _unit(key: str) -> str:
    names = key.split(".")
    return ".".join(names[:2]) if names[0] in ("stages", "head") else names[0]
