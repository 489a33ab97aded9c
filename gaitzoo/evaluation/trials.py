"""Every probe's outcome in a task, and how sure the scores that follow from them are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gaitzoo.evaluation.metrics import Ranking
from gaitzoo.evaluation.protocols import Sample, Task

RESAMPLES = 2000


class Cell(NamedTuple):
    """Some probes against one gallery. ``probes`` and ``nearest`` index the samples."""

    views: tuple[str, ...]
    probes: Tensor
    ranking: Ranking
    nearest: Tensor
    distances: Tensor


@dataclass(frozen=True)
class Trials:
    """The cells whose mean is a task's score."""

    task: Task
    samples: Sequence[Sample]
    cells: list[Cell]

    def probe_names(self) -> set[str]:
        return {self.samples[index].name for cell in self.cells for index in cell.probes.tolist()}

    def rows(self) -> Iterator[dict[str, str]]:
        """Yield a row for each probe and gallery that it was matched against."""
        for cell in self.cells:
            columns = (cell.probes, cell.ranking.first, cell.nearest, cell.distances)
            for probe, rank, nearest, apart in zip(*(c.tolist() for c in columns), strict=True):
                yield {
                    "task": self.task.name,
                    "probe": self.samples[probe].name,
                    "person": self.samples[probe].person,
                    "gallery view": "".join(cell.views[1:]),
                    "rank": str(rank or ""),
                    "nearest": self.samples[nearest].name,
                    "distance": f"{apart:.4f}",
                }

    def resampled(self, metric: str) -> np.ndarray:
        """``[RESAMPLES]``: the score, with the people whose probes count drawn with replacement.

        The draws depend only on how many people there are, so two models' draws are pairs.
        """
        owners = np.unique([sample.person for sample in self.samples], return_inverse=True)[1]
        sums, counts = np.zeros((2, len(self.cells), owners.max() + 1), np.float32)
        for index, cell in enumerate(self.cells):
            values, counted = self._outcomes(cell.ranking, metric)
            people = owners[cell.probes.numpy()]
            sums[index] = np.bincount(people, values * counted, sums.shape[1])
            counts[index] = np.bincount(people, counted, sums.shape[1])
        sums, counts = (each[:, counts.any(0)] for each in (sums, counts))
        people = sums.shape[1]
        draws = np.random.default_rng(0).integers(people, size=(RESAMPLES, people))
        times = np.stack([np.bincount(draw, minlength=people) for draw in draws], 1, dtype="f")
        hits, tries = sums @ times, counts @ times
        return 100 * (hits / tries.clip(min=1)).sum(0) / (tries > 0).sum(0)

    def _outcomes(self, ranking: Ranking, metric: str) -> tuple[np.ndarray, np.ndarray]:
        matched = ranking.matched.numpy()
        if metric.startswith("Rank-"):
            hits = matched & (ranking.first.numpy() <= int(metric.removeprefix("Rank-")))
            return hits, matched | self.task.unmatched_miss
        by_name = {"mAP": ranking.average_precision, "mINP": ranking.inverse_negative_penalty}
        return by_name[metric].numpy(), matched


def interval(resampled: np.ndarray) -> tuple[float, float]:
    """Return the middle 95 %."""
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    return low, high
