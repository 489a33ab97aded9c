"""The one routine that scores every protocol."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean

import torch
from torch import Tensor

from gaitzoo.distances import distance
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.evaluation.metrics import BLOCK, Ranking, rank_matches, to_codes
from gaitzoo.evaluation.protocols import Protocol, Sample, Task, picks
from gaitzoo.evaluation.report import CMC_RANKS, Report
from gaitzoo.evaluation.trials import Cell, Trials
from gaitzoo.evaluation.verification import PairDistances


def score(protocol: Protocol, embeddings: Tensor, samples: Sequence[Sample]) -> Report:
    """Score embeddings ``[N, P, D]`` of N samples. What cannot be scored goes in the notes."""
    if len(embeddings) != len(samples):
        raise ValueError(f"got {len(embeddings)} embeddings for {len(samples)} samples")
    check_scorable(protocol, samples)
    scorer = _Scorer(protocol, embeddings, samples)
    for task in protocol.tasks:
        (scorer.submit if protocol.submission else scorer.score)(task)
    report = scorer.report
    if not report.scores and not report.submission:
        raise DatasetError(f"nothing could be scored: {'; '.join(report.notes[:3])}")
    used = [samples[index] for index in sorted(scorer.used)]
    report.people, report.walks = len({sample.person for sample in used}), len(used)
    # A protocol may use only some of a test set's walks, so those that were there are counted.
    found = {"people": report.people, "views": len(scorer.view_names), "walks": len(samples)}
    lacks = [
        f"{found[kind]:,} of {n:,} {kind}" for kind, n in protocol.whole.items() if found[kind] < n
    ]
    if protocol.dataset and report.scores and len(report.scores) < len(protocol.tasks):
        lacks.append(f"{len(report.scores)} of {len(protocol.tasks)} tasks")
    report.partial = ", ".join(lacks[:1])
    if report.people == 1:
        report.notes.append(
            f"every clip is of {used[0].person!r}, so every match is right; "
            "if that folder holds the people, pass it as the data"
        )
    return report


def check_scorable(protocol: Protocol, samples: Sequence[Sample]) -> None:
    """Refuse samples among which no task finds both probes and a gallery."""
    for task in protocol.tasks:
        if all(
            any(picks(rule, sample) for sample in samples) for rule in (task.probes, task.gallery)
        ):
            return
    types = name_some(sorted({sample.type for sample in samples}), 10)
    raise DatasetError(f"the {protocol.name} protocol finds no probes or no gallery among: {types}")


class _Scorer:
    def __init__(self, protocol: Protocol, embeddings: Tensor, samples: Sequence[Sample]) -> None:
        self.embeddings, self.samples = embeddings, samples
        self.report, self.used = Report(protocol.name), set[int]()
        views = [re.findall(protocol.view, sample.view)[0] for sample in samples]
        self.view_names = sorted(set(views))
        self.views = to_codes(self.view_names, views)[1]
        (self.people,) = to_codes(sample.person for sample in samples)

    def score(self, task: Task) -> None:
        cells: list[dict[str, float]] = []
        empty, unmatched, planned = [], set(), list(self._cells(task))
        trials = Trials(task, self.samples, [])
        pairs = PairDistances(sum(len(probes) * len(gallery) for _, probes, gallery in planned))
        for views, probes, gallery in planned:
            counted = task.cells != "view_pairs" or task.same_view or views[0] != views[1]
            result = None
            if len(probes) and len(gallery):
                result = self._rank(task, views, probes, gallery, pairs if counted else None)
            if result is None or not (task.unmatched_miss or result.ranking.matched.any()):
                empty.append(" against ".join(views))
                continue
            cell = _metrics(task, ranking := result.ranking)
            if task.cells == "view_pairs":
                matrix = self.report.view_pairs.setdefault(task.name, {})
                matrix.setdefault(views[0], {})[views[1]] = cell["Rank-1"]
            if not counted:
                continue
            cells.append(cell)
            trials.cells.append(result)
            self.used.update(probes.tolist(), gallery.tolist())
            unmatched |= set(probes[~ranking.matched].tolist())
        if not cells:
            cause = "no probe has another clip of its person to match"
            if not len(self._pick(task.probes)) or not len(self._pick(task.gallery)):
                cause = "the data has none of its probes, or none of its gallery"
            elif not task.same_view and len(self.view_names) == 1:
                cause = f"it compares different views, and the data has only {self.view_names[0]}"
            self._note(task, f"not scored: {cause}")
            return
        if empty:
            self._note(task, f"left out views without probes or a gallery: {name_some(empty)}")
        if unmatched:
            fate = "count as misses" if task.unmatched_miss else "are left out"
            self._note(
                task, f"{len(unmatched)} probe(s) lack a match in a gallery, and {fate} there"
            )
        names = dict.fromkeys(name for cell in cells for name in cell)
        mean = {name: fmean(cell[name] for cell in cells if name in cell) for name in names}
        self.report.scores[task.name] = {name: mean[name] for name in task.metrics if name in mean}
        self.report.cmc[task.name] = [mean[f"Rank-{k + 1}"] for k in range(CMC_RANKS)]
        self.report.verification[task.name], self.report.trials[task.name] = pairs.scores(), trials

    def submit(self, task: Task) -> None:
        probes, gallery = self._pick(task.probes), self._pick(task.gallery)
        self.used.update(probes.tolist(), gallery.tolist())
        people = torch.tensor([int(self.samples[index].person) for index in gallery.tolist()])
        for rows, distances in self._distances(probes, gallery):
            nearest = distances.topk(min(CMC_RANKS, len(gallery)), largest=False).indices.cpu()
            for index, row in zip(rows.tolist(), people[nearest].tolist(), strict=True):
                self.report.submission[self.samples[index].view] = row

    def _cells(self, task: Task) -> Iterator[tuple[tuple[str, ...], Tensor, Tensor]]:
        """Yield each cell's views, and the indices of its probes and its gallery."""
        probes, gallery = self._pick(task.probes), self._pick(task.gallery)
        axes = {"all": 0, "probe_views": 1}.get(task.cells, 2)
        for views in product(range(len(self.view_names)), repeat=axes):
            if task.cells == "same_views" and views[0] != views[1]:
                continue
            yield (
                tuple(self.view_names[view] for view in views),
                probes[self.views[probes] == views[0]] if axes > 0 else probes,
                gallery[self.views[gallery] == views[1]] if axes > 1 else gallery,
            )

    def _rank(
        self,
        task: Task,
        views: tuple[str, ...],
        probes: Tensor,
        gallery: Tensor,
        pairs: PairDistances | None,
    ) -> Cell:
        rankings, nearest = [], []
        for rows, distances in self._distances(probes, gallery):
            matches = self.people[rows, None] == self.people[gallery]
            ignored = rows[:, None] == gallery
            if not task.same_view and task.cells != "view_pairs":
                ignored |= matches & (self.views[rows, None] == self.views[gallery])
            matches, ignored = matches.to(distances.device), ignored.to(distances.device)
            rankings.append(rank_matches(distances, matches, ignored))
            if pairs:
                pairs.add(distances, matches, ignored)
            nearest.append(distances.masked_fill_(ignored, torch.inf).min(1))
        apart, columns = (torch.cat(each).cpu() for each in zip(*nearest, strict=True))
        return Cell(views, probes, Ranking.join(rankings), gallery[columns], apart)

    def _distances(self, probes: Tensor, gallery: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        enrolled = self.embeddings[gallery]
        for rows in probes.split(max(BLOCK // len(gallery), 128)):
            yield rows, distance(self.embeddings[rows], enrolled)

    def _pick(self, rule: str | bool) -> Tensor:
        return torch.tensor([picks(rule, sample) for sample in self.samples]).nonzero()[:, 0]

    def _note(self, task: Task, text: str) -> None:
        self.report.notes.append(f"{task.name}: {text}")


def _metrics(task: Task, ranking: Ranking) -> dict[str, float]:
    shares = {
        f"Rank-{k}": ranking.rank(k, unmatched_miss=task.unmatched_miss)
        for k in range(1, CMC_RANKS + 1)
    }
    if ranking.matched.any():
        shares |= {"mAP": ranking.map, "mINP": ranking.minp}
    return {
        name: round(100 * share, 2) if task.rounded else 100 * share
        for name, share in shares.items()
    }
