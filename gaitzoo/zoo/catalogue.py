"""What the zoo holds, worked out from the registry."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch

from gaitzoo.models import GaitModel
from gaitzoo.models.registry import VARIANTS, find_variant
from gaitzoo.provenance import Provenance
from gaitzoo.zoo.folder import CONFIG, read_config
from gaitzoo.zoo.table import BUNDLED, BUNDLED_BY_TAG, WEIGHTS
from gaitzoo.zoo.tensors import on_meta_device

_FRAMES = 30


def list_models(pattern: str = "*", pretrained: bool = False) -> list[str]:
    """Return the architectures that match a shell pattern; with ``pretrained``, the weights."""
    names = [*WEIGHTS, *BUNDLED_BY_TAG] if pretrained else VARIANTS
    return sorted(
        name
        for name in names
        if any(fnmatchcase(form, pattern or "*") for form in (name, name.partition(".")[0]))
    )


@dataclass(frozen=True)
class ModelSummary:
    """One row of ``gaitzoo models``. The sizes leave out SilLang's frozen language model."""

    name: str
    parameters: int
    gmacs_per_frame: float
    input_size: tuple[int, int]
    embedding_shape: tuple[int, int]
    weights: str | None
    licence: str | None
    reported_rank1: float | None
    scores: dict[str, float]

    def cells(self) -> dict[str, str]:
        """Return the row as text, by column heading."""
        measured = (self.scores.get(f"CASIA-B {task} Rank-1") for task in ("NM", "BG", "CL"))
        return {
            "Name": self.name,
            "Params (M)": f"{self.parameters / 1e6:.1f}",
            "GMACs a frame": f"{self.gmacs_per_frame:.2f}",
            "Input": "{}x{}".format(*self.input_size),
            "Embedding": "{}x{}".format(*self.embedding_shape),
            "Weights": self.weights or "-",
            "Licence": self.licence or "-",
            "Reported Rank-1": f"{self.reported_rank1 or '-'}",
            "CASIA-B NM/BG/CL": "/".join(f"{score:.1f}" for score in measured if score) or "-",
        }


def describe(name: str) -> ModelSummary:
    """Measure a model on the meta device, which needs no memory and no download."""
    variant = find_variant(name.partition(".")[0])
    weights, provenance = _weights_of(variant.name)
    model = on_meta_device(variant, variant.config)
    return ModelSummary(
        name=name,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        gmacs_per_frame=_gmacs_per_frame(model),
        input_size=model.input_size,
        embedding_shape=model.embedding_shape,
        weights=weights,
        licence=provenance.licence,
        reported_rank1=variant.reported,
        scores=dict(provenance.scores),
    )


def _weights_of(architecture: str) -> tuple[str | None, Provenance]:
    """Say where its default weights are, and what is known of them."""
    if architecture in BUNDLED:
        return "in the package", read_config(BUNDLED[architecture] / CONFIG)[2]
    if entry := WEIGHTS.get(architecture):
        return entry.repository, entry.provenance
    return None, Provenance()


_GMACS: dict[str, float] = {}


def _gmacs_per_frame(model: GaitModel) -> float:
    """Count convolutions and matrix products on 30 frames, once for each architecture."""
    from torch.utils.flop_counter import FlopCounterMode

    architecture = repr(model.config.with_options(num_classes=0))
    if architecture not in _GMACS:
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            model.eval()(torch.empty(1, _FRAMES, *model.frame_shape, device="meta"))
        _GMACS[architecture] = counter.get_total_flops() / 2e9 / _FRAMES
    return _GMACS[architecture]
