"""``cross_validate``: a linear probe on frozen embeddings, or on ones fine-tuned in each fold."""

from collections.abc import Mapping
from itertools import chain
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from torch import Tensor, nn

from gaitzoo import distributed
from gaitzoo.data.labels import Kind, read_labels
from gaitzoo.data.signatures import Signatures, frame_hashes, signature
from gaitzoo.data.tree import Walk
from gaitzoo.data.wrapped import open_dataset
from gaitzoo.errors import DatasetError
from gaitzoo.files import StrPath
from gaitzoo.inference.cross_validation import Experiment, LabelReport
from gaitzoo.inference.labelling import check_learnable, with_probe
from gaitzoo.inference.loading import as_model
from gaitzoo.inference.survey import survey
from gaitzoo.models import GaitModel
from gaitzoo.runtime import Embedder
from gaitzoo.training.run import train


def cross_validate(
    model: StrPath | nn.Module,
    data: Any,
    *,
    labels: StrPath,
    target: str,
    key: str | None = None,
    group: str | None = None,
    kind: Kind | None = None,
    folds: int = 5,
    repeats: int | None = None,
    permutations: int = 199,
    finetune: bool | Mapping[str, Any] = False,
    include_training_people: bool = False,
    seed: int = 0,
    progress: bool | None = None,
) -> LabelReport:
    """Score how well a class or a number is predicted for people who were held out.

    Folds never share a person, and all that is fitted is fitted inside a fold.

    Args:
        data: a folder of ``<person>/.../<sequence>``, or a dataset as for ``train``.
        labels: a CSV file. ``target``, ``key``, ``group`` and ``kind`` are ``read_labels``'s.
        repeats: how many splits into folds to average; the default is 5, or 1 when fine-tuning.
        permutations: shuffled labellings for the p-value. Fine-tuning gives none, since each
            would need its own runs.
        finetune: train the whole model in each fold, with any of ``train``'s settings.
        include_training_people: keep the people whom the model was fitted to before.
    """
    model, dataset = as_model(model), open_dataset(data)
    table = read_labels(labels, dataset.walks, target, key=key, group=group, kind=kind)
    check_learnable(list(table.values), table)
    device = next(model.parameters()).device
    looks: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def look(index: int, clip: np.ndarray) -> None:
        average = cv2.resize(clip.mean(0, np.float32), (32, 32), interpolation=cv2.INTER_AREA)
        looks[index] = average.ravel(), signature(frame_hashes(clip))

    found = survey(
        Embedder(model), dataset.subset(list(table.values)), watch=look, progress=progress
    )
    looks = dict(chain(*(each.items() for each in distributed.gather_objects(looks))))
    found, notes = found.for_testing(include_training_people)
    walks = found.walks
    check_learnable(walks, table)
    silhouettes, signatures = zip(*(looks[index] for index in found.kept), strict=True)
    _check_distinct(walks, signatures)

    def tuned(rows: np.ndarray) -> GaitModel:
        settings: dict[str, Any] = {"seed": seed, "progress": progress, "device": str(device)}
        settings |= finetune if isinstance(finetune, Mapping) else {}
        with TemporaryDirectory() as out:
            some = found.dataset.subset([walks[row] for row in rows])
            return train(model, some, distributed.gather_objects(out)[0], labels=table, **settings)

    def embed(rows: np.ndarray) -> Tensor:
        if not finetune:
            return found.embeddings
        return survey(Embedder(tuned(rows)), found.dataset.subset(walks), progress=False).embeddings

    repeats = repeats if repeats is not None else 1 if finetune else 5
    count = min(folds, len(set(table.groups.values()))) if group else folds
    experiment = Experiment(walks, table, count=count, repeats=repeats, seed=seed)
    report = experiment.report(
        embed, np.stack(silhouettes), 0 if finetune else permutations, found.omissions
    )
    report.notes += notes + [f"{count} folds, one for each {group}"] * (count < folds)
    if finetune:
        report.model = tuned(np.arange(len(walks)))
    else:
        report.model = with_probe(model, found.embeddings, walks, table)
        seen = str(Signatures(model.provenance.seen, signatures))
        report.model.provenance = model.provenance.with_options(seen=seen)
    return report


def _check_distinct(walks: list[Walk], signatures: tuple[np.ndarray, ...]) -> None:
    """A copy of a walk under another name would be on both sides of a fold."""
    first: dict[bytes, Walk] = {}
    for walk, hashes in zip(walks, signatures, strict=True):
        other = first.setdefault(hashes.tobytes(), walk)
        if len(hashes) and other.person != walk.person:
            raise DatasetError(
                f"{other.name} and {walk.name} are one walk under two people's names"
            )
