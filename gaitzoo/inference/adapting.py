"""``adapt``: fit a model's last linear layer to a camera, with no gradient steps."""

import copy
import logging
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gaitzoo.data.signatures import Signatures, frame_hashes, signature
from gaitzoo.data.wrapped import open_dataset
from gaitzoo.errors import DatasetError, WeightsError
from gaitzoo.evaluation import whitening
from gaitzoo.files import StrPath
from gaitzoo.inference.loading import as_model
from gaitzoo.inference.survey import survey
from gaitzoo.models import GaitModel
from gaitzoo.runtime import Embedder
from gaitzoo.zoo.tensors import fingerprint

log = logging.getLogger(__name__)

FEWEST_WALKS, FEWEST_PEOPLE = 40, 6
#: How large the head's input is beside its output, when both are offered to the analysis.
_INPUT_SHARE = 0.5


def adapt(
    model: StrPath | nn.Module,
    data: Any,
    *,
    labels: bool | None = None,
    dataset: str | None = None,
    partition: StrPath | None = None,
    progress: bool | None = None,
) -> GaitModel:
    """Return a copy of a model whose embeddings vary less among one person's walks in ``data``.

    It is an ordinary model, but its embeddings are new ones: enrol everybody again.

    Args:
        data: a folder of at least 40 walks, or a dataset as for ``train``. With ``dataset`` or
            ``partition``, only the training people are used.
        labels: whether the first level of folders names people. The default is yes if at least
            six of them hold several walks.
    """
    model = copy.deepcopy(as_model(model)).eval()
    walks = open_dataset(data, split="train", dataset=dataset, partition=partition, cache_bytes=0)
    if len(walks) < FEWEST_WALKS:
        raise DatasetError(
            f"adapting needs {FEWEST_WALKS} walks, and {walks.root} has {len(walks)}"
        )
    headless, signatures = copy.deepcopy(model), dict[int, np.ndarray]()
    headless.head = nn.Identity()  # type: ignore[assignment]
    found = survey(
        Embedder(headless),
        walks,
        watch=lambda index, clip: signatures.update({index: signature(frame_hashes(clip))}),
        progress=progress,
    )
    for line in found.omissions.lines():
        log.warning(line)
    if (distinct := len({each.tobytes() for each in signatures.values()})) < FEWEST_WALKS:
        raise DatasetError(
            f"adapting needs {FEWEST_WALKS} walks, and {distinct} differ and can be read"
        )
    repeated = sum(count > 1 for count in Counter(walk.person for walk in found.walks).values())
    if labels and repeated < FEWEST_PEOPLE:
        raise DatasetError(
            f"adapting with labels needs {FEWEST_PEOPLE} people with several walks, and "
            f"{walks.root} has {repeated}"
        )
    labels = repeated >= FEWEST_PEOPLE if labels is None else labels
    people = torch.tensor([walks.labels[index] for index in found.kept]) if labels else None
    projection, shrinkage = _fit(found.embeddings.cpu().double(), _projection(model), people)
    log.info(
        "adapted to %d walks, %s, with a shrinkage of %.2g",
        len(found.kept),
        f"of {len(walks.people)} people" if labels else "without labels",
        shrinkage,
    )
    _set_projection(model, projection)
    before = model.provenance
    model.provenance = before.inherited().with_options(
        trained_on="own data",
        alignment=before.alignment,
        fingerprint=fingerprint(model.state_dict()),
        seen=str(Signatures(before.seen, signatures.values())),
    )
    return model


def _fit(features: Tensor, old: Tensor, people: Tensor | None) -> tuple[Tensor, float]:
    """The head's inputs ``[N, P, C]`` and map ``[P, C, D]`` -> a new map, and its shrinkage."""
    embeddings = whitening.apply(features, old)
    if people is None:
        maps, shrinkage = whitening.from_neighbours(embeddings)
        new = old @ maps
    else:  # With names, it can also find what the head had dropped.
        share = _INPUT_SHARE * (embeddings.var(0).sum() / features.var(0).sum()).sqrt()
        both = torch.cat([old, share * torch.eye(old.shape[1]).expand(len(old), -1, -1)], 2)
        maps, shrinkage = whitening.from_people(
            whitening.apply(features, both), people, old.shape[2]
        )
        new = both @ maps
    # At their old spread, the embeddings still suit a recipe's margin.
    spreads = [each.var(0).sum().sqrt() for each in (embeddings, whitening.apply(features, new))]
    if not (ratio := spreads[0] / spreads[1]).isfinite():
        raise WeightsError(
            "this model gives all these walks one embedding, so it cannot be adapted"
        )
    return new * ratio, shrinkage


@torch.no_grad()
def _projection(model: GaitModel) -> Tensor:
    """``[P, C, D]``: what the head does, less any shift, which no distance sees."""
    weight = model.head.fc.weight
    units = torch.eye(weight.shape[1] + 1, weight.shape[1]).to(weight)
    outputs = model.head(units[:, None].expand(-1, len(weight), -1)).cpu().double()
    return (outputs[:-1] - outputs[-1]).transpose(0, 1)


@torch.no_grad()
def _set_projection(model: GaitModel, wanted: Tensor) -> None:
    weight = model.head.fc.weight
    old = weight.cpu().double()
    # GaitGL's head scales each channel after this layer.
    scales = (_projection(model) * old).sum(1, keepdim=True) / old.square().sum(1, keepdim=True)
    weight.copy_(wanted / scales)
    if not (_projection(model) - wanted).norm() < 0.02 * wanted.norm():
        raise WeightsError("adapting needs a head that is linear, as PartHead is")
    model.reset_classifier(0)
    model.reset_predictor()
    if model.head.neck is not None:
        model.head.neck.reset_running_stats()
