"""``evaluate``: embed a test set, over however many processes, and score it."""

from itertools import chain

import numpy as np
import torch
from torch import Tensor

from gaitzoo import distributed
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.signatures import Signatures, frame_hashes
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.evaluation import Protocol, Report, Sample, Task, find_protocol, own_data, score
from gaitzoo.evaluation.scoring import check_scorable
from gaitzoo.files import StrPath
from gaitzoo.inference.gallery import Model
from gaitzoo.runtime import Embedder

_LISTS = {"probes": "PROBE_SET", "gallery": "GALLERY_SET"}


def evaluate(
    model: Model,
    data: StrPath | GaitDataset,
    *,
    protocol: str | Protocol | None = None,
    gallery: str | None = None,
    probes: str | None = None,
    partition: StrPath | None = None,
    allow_missing: bool = False,
    include_training_people: bool = False,
    progress: bool | None = None,
) -> Report:
    """Score a model on the test people of a folder. In a process group, every rank must call it.

    Args:
        protocol: a name in ``evaluation.PROTOCOLS``. The default is the benchmark that ``prepare``
            recorded, or the partition's lists, or else ``evaluation.own_data(gallery, probes)``.
        gallery, probes: shell patterns for a split of your own.
        partition, allow_missing: as for ``GaitDataset``.
        include_training_people: also score the people whose walks the model was trained on.
    """
    if protocol and (gallery or probes):
        raise ValueError("give either a protocol or gallery and probe patterns, not both")
    if isinstance(protocol, str):
        protocol = find_protocol(protocol)
    if not isinstance(data, GaitDataset):
        layout = protocol.dataset if protocol else None
        options = {"dataset": layout, "partition": partition, "allow_missing": allow_missing}
        data = GaitDataset(data, split="test", cache_bytes=0, **options)  # type: ignore[arg-type]
    elif partition:
        raise ValueError("give the partition to GaitDataset, with split='test'")
    protocol, samples, notes = _split(data, protocol, gallery, probes, allow_missing)
    check_scorable(protocol, samples)

    embedder = Embedder.of(model)
    kept, embeddings, seen, omissions = _embed(embedder, data, protocol.max_frames, progress)
    if seen and include_training_people:
        notes.append(
            f"the model was trained on {len(seen)} of these people, which raises its scores"
        )
    elif seen:
        unseen = [row for row, index in enumerate(kept) if data.walks[index].person not in seen]
        left_out = (
            f"{len(seen)} people whom the model was trained on ({name_some(sorted(seen))}); to "
            "score them anyway, pass --include-training-people"
        )
        if len({data.walks[kept[row]].person for row in unseen}) < 2:
            raise DatasetError(f"nobody is left to tell apart without the {left_out}")
        notes.append(f"left out {left_out}")
        kept, embeddings = [kept[row] for row in unseen], embeddings[unseen]
    report = score(protocol, embeddings, [samples[index] for index in kept])
    if benchmark := (data.benchmark if protocol.dataset else None):
        trains = benchmark.is_training or (lambda person: False)
        if any(trains(data.walks[index].person) for index in kept):
            report.partial = "with people of the training split"
    report.notes += [*notes, *omissions.lines()]
    return report


def _embed(
    embedder: Embedder, dataset: GaitDataset, limit: int | None, progress: bool | None
) -> tuple[list[int], Tensor, set[str], Omissions]:
    """Return the walks that could be read, their embeddings, and the people whom the model saw."""
    dataset, omissions = dataset.read_by(embedder.preprocessing), Omissions()
    signatures, seen = Signatures(embedder.provenance.seen), set[str]()
    benchmark = dataset.benchmark
    if benchmark and benchmark.name == embedder.provenance.trained_on and not signatures:
        seen = set(filter(benchmark.is_training or (lambda person: False), dataset.people))

    def read(index: int) -> np.ndarray | None:
        if (frames := dataset.try_read(index, omissions)) is None:
            return None
        if signatures and frame_hashes(frames) in signatures:
            seen.add(dataset.walks[index].person)
        return frames[:limit]

    with distributed.together():
        share = range(distributed.rank(), len(dataset), distributed.world_size())
        lengths, embeddings = embedder.embed_readable(
            share, read, progress if distributed.rank() == 0 else False
        )
    kept, everyone = list(lengths), Omissions()
    everyone.add(dataset.omissions, *distributed.gather_objects(omissions))
    if distributed.world_size() > 1:
        indices, parts = zip(*distributed.gather_objects((kept, embeddings.cpu())), strict=True)
        ordered, order = torch.tensor(list(chain(*indices)), dtype=torch.long).sort()
        kept, embeddings = ordered.tolist(), torch.cat(parts)[order].to(embeddings.device)
    if not kept:
        raise everyone.nothing_left()
    return kept, embeddings, set(chain(*distributed.gather_objects(seen))), everyone


def _split(
    dataset: GaitDataset,
    protocol: Protocol | None,
    gallery: str | None,
    probes: str | None,
    allow_missing: bool,
) -> tuple[Protocol, list[Sample], list[str]]:
    """Choose the protocol, and describe each walk to it."""
    lists = {side: getattr(dataset.partition, side, ()) for side in _LISTS}
    given, notes = [side for side in lists if lists[side]], []
    if protocol is None and not (gallery or probes):
        if dataset.benchmark:
            protocol = find_protocol(dataset.benchmark.name)
        elif given:
            return _listed_split(dataset, given, allow_missing)
    protocol = protocol or own_data(gallery, probes)
    unread = " and ".join(_LISTS[side] for side in given if side != protocol.listed)
    if protocol.dataset is None:
        notes = [f"the partition's {unread} gave way to the split that was asked for"] * bool(
            unread
        )
        return protocol, [Sample(w.person, "/".join(w.key[1:])) for w in dataset.walks], notes
    if any(len(walk.key) != 3 for walk in dataset.walks):
        raise DatasetError(f"the {protocol.name} protocol needs <person>/<type>/<view> folders")
    if protocol.listed and protocol.listed not in given:
        key = _LISTS[protocol.listed]
        raise DatasetError(f"the {protocol.name} protocol needs a partition file with {key}")
    if unread and protocol.listed and len(given) == len(_LISTS):
        return _listed_split(dataset, given, allow_missing)
    if unread:
        raise DatasetError(
            f"the {protocol.name} protocol has a split of its own, and the partition has a "
            f"{unread}; take that out, or give no protocol"
        )
    marks = _listed(dataset, protocol.listed, allow_missing) if protocol.listed else set()
    return protocol, [Sample(*w.key, i in marks) for i, w in enumerate(dataset.walks)], notes  # type: ignore[call-arg, arg-type]


def _listed_split(
    dataset: GaitDataset, given: list[str], allow_missing: bool
) -> tuple[Protocol, list[Sample], list[str]]:
    """Follow a partition's lists. Given one, the other side is every other walk."""
    sides = {side: _listed(dataset, side, allow_missing) for side in given}
    rest = set(range(len(dataset))).difference(*sides.values())
    sides = dict.fromkeys(_LISTS, rest) | sides
    samples = [
        Sample(walk.person, " ".join(side for side in sides if index in sides[side]))
        for index, walk in enumerate(dataset.walks)
    ]
    notes = [f"left out {len(rest)} walks that are in neither list"] * bool(rest and len(given) > 1)
    task = Task("all", ".*probes.*", ".*gallery.*")
    return Protocol("partition", None, (task,), max_frames=None), samples, notes


def _listed(dataset: GaitDataset, side: str, allow_missing: bool) -> set[int]:
    """Number the walks that one of the partition's lists names."""
    assert dataset.partition is not None
    index = {mark.join(w.key): i for mark in "-/" for i, w in enumerate(dataset.walks)}
    names = getattr(dataset.partition, side)
    if (missing := sorted(set(names) - index.keys())) and not allow_missing:
        raise DatasetError(
            f"the partition lists {len(missing)} sequences that are not among the test walks of "
            f"{dataset.root}: {name_some(missing)}. To go on without them, pass --allow-missing"
        )
    return {index[name] for name in names if name in index}
