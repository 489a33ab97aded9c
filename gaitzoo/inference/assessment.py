"""``evaluate``: embed a test set, over however many processes, and score it."""

from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from gaitzoo import ranks
from gaitzoo.data.clip import Omissions
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.evaluation import Protocol, Report, Sample, find_protocol, own_data, score
from gaitzoo.evaluation.scoring import check_scorable
from gaitzoo.files import StrPath
from gaitzoo.inference.embedding import embed_readable
from gaitzoo.inference.onnx.runtime import OnnxModel


def evaluate(
    model: nn.Module | OnnxModel,
    data: StrPath | GaitDataset,
    *,
    protocol: str | Protocol | None = None,
    gallery: str | None = None,
    probes: str | None = None,
    partition: StrPath | None = None,
    allow_missing: bool = False,
    progress: bool | None = None,
) -> Report:
    """Score a model on the test people of a folder. In a process group, every rank must call it.

    Args:
        protocol: a name in ``evaluation.PROTOCOLS``. The default is the benchmark that ``prepare``
            recorded, or else ``evaluation.own_data(gallery, probes)``.
        gallery, probes: shell patterns for a split of your own.
        partition, allow_missing: as for ``GaitDataset``.
    """
    if protocol and (gallery or probes):
        raise ValueError("give either a protocol or gallery and probe patterns, not both")
    if isinstance(protocol, str):
        protocol = find_protocol(protocol)
    dataset = (
        data
        if isinstance(data, GaitDataset)
        else GaitDataset(
            data,
            split="test",
            dataset=protocol.dataset if protocol else None,
            partition=partition,
            allow_missing=allow_missing,
            cache_bytes=0,
        )
    )
    if protocol is None:
        published = dataset.benchmark if not (gallery or probes) else None
        protocol = find_protocol(published.name) if published else own_data(gallery, probes)
    samples = _samples(dataset, protocol, allow_missing)
    check_scorable(protocol, samples)

    omissions, limit = Omissions(), protocol.max_frames

    def read(index: int) -> np.ndarray | None:
        frames = dataset.try_read(index, omissions)
        return None if frames is None else frames[:limit]

    with ranks.together():
        share = range(ranks.rank(), len(dataset), ranks.world_size())
        kept, embeddings = embed_readable(
            model, share, read, progress if ranks.rank() == 0 else False
        )
    if ranks.world_size() > 1:
        kept, embeddings, omissions = _gather(kept, embeddings, omissions)
    if not kept:
        raise omissions.nothing_left()
    report = score(protocol, embeddings, [samples[index] for index in kept])
    report.notes += omissions.lines()
    return report


def _gather(
    kept: list[int], embeddings: Tensor, omissions: Omissions
) -> tuple[list[int], Tensor, Omissions]:
    """Join all ranks' shares, in the dataset's order."""
    indices, parts, notes = zip(
        *ranks.gather_objects((kept, embeddings.cpu(), omissions)), strict=True
    )
    ordered, order = torch.tensor(list(chain(*indices)), dtype=torch.long).sort()
    everyone = Omissions()
    everyone.add(*notes)
    return ordered.tolist(), torch.cat(parts)[order].to(embeddings.device), everyone


def _samples(dataset: GaitDataset, protocol: Protocol, allow_missing: bool) -> list[Sample]:
    if protocol.dataset is None:
        return [Sample(walk.person, "/".join(walk.key[1:])) for walk in dataset.walks]
    if any(len(walk.key) != 3 for walk in dataset.walks):
        raise DatasetError(f"the {protocol.name} protocol needs <person>/<type>/<view> folders")
    names = ["-".join(walk.key) for walk in dataset.walks]
    listed: set[str] = set()
    if protocol.listed:
        listed = set(getattr(dataset.partition, protocol.listed, ()))
        if not listed:
            key = {"probes": "PROBE_SET", "gallery": "GALLERY_SET"}[protocol.listed]
            raise DatasetError(f"the {protocol.name} protocol needs a partition file with {key}")
        if (missing := sorted(listed - set(names))) and not allow_missing:
            raise DatasetError(
                f"the partition lists {len(missing)} sequences that are not in {dataset.root}: "
                f"{name_some(missing)}. To go on without them, pass --allow-missing"
            )
    return [
        Sample(walk.person, walk.key[1], walk.key[2], name in listed)
        for walk, name in zip(dataset.walks, names, strict=True)
    ]
