"""``evaluate``: embed a test set, over however many processes, and score it."""

from dataclasses import replace
from typing import Any

from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.sources import is_path
from gaitzoo.data.wrapped import open_dataset
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.evaluation import Protocol, Report, Sample, Task, find_protocol, own_data, score
from gaitzoo.evaluation.scoring import check_scorable
from gaitzoo.files import StrPath
from gaitzoo.inference.gallery import Model
from gaitzoo.inference.survey import survey
from gaitzoo.runtime import Embedder

_LISTS = {"probes": "PROBE_SET", "gallery": "GALLERY_SET"}


def evaluate(
    model: Model,
    data: Any,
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
        data: a folder of ``<person>/.../<sequence>``, or a dataset as for ``train``.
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
    layout = protocol.dataset if protocol and is_path(data) else None
    options = {"dataset": layout, "partition": partition, "allow_missing": allow_missing}
    data = open_dataset(data, split="test", cache_bytes=0, **options)
    protocol, samples, notes = _split(data, protocol, gallery, probes, allow_missing)
    check_scorable(protocol, samples)

    found = survey(Embedder.of(model), data, frames=protocol.max_frames, progress=progress)
    found, whom = found.for_testing(include_training_people)
    report = score(
        protocol,
        found.embeddings,
        [replace(samples[i], name=data.walks[i].name) for i in found.kept],
    )
    if benchmark := (data.benchmark if protocol.dataset else None):
        trains = benchmark.is_training or (lambda person: False)
        if any(trains(walk.person) for walk in found.walks):
            report.partial = "with people of the training split"
    report.notes += [*notes, *whom, *found.omissions.lines()]
    return report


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
