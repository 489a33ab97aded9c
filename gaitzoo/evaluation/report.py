"""The result of scoring a protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

from gaitzoo.errors import unknown
from gaitzoo.evaluation.trials import Trials, interval
from gaitzoo.files import StrPath, csv_text, write_json, write_text
from gaitzoo.tables import save_table

CMC_RANKS = 20

Table = Literal["scores", "intervals", "views", "verification", "probes"]


@dataclass
class Report:
    """Scores by task, in percent, as papers print them.

    Attributes:
        people, walks: how many were scored, as probes or in a gallery.
        partial: how the data falls short of the benchmark that the protocol is named after.
        scores: task -> metric -> value.
        cmc: task -> Rank-1 to Rank-20.
        view_pairs: task -> probe view -> gallery view -> Rank-1.
        verification: task -> the equal error rate, and true accepts at false-accept rates, over
            its pairs of a probe and a gallery clip.
        notes: whatever was left out, and why.
        submission: probe sequence -> the people of its nearest gallery clips (GREW).
    """

    protocol: str
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    cmc: dict[str, list[float]] = field(default_factory=dict)
    view_pairs: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    submission: dict[str, list[int]] = field(default_factory=dict)
    people: int = 0
    walks: int = 0
    partial: str = ""
    verification: dict[str, dict[str, float]] = field(default_factory=dict)
    trials: dict[str, Trials] = field(default_factory=dict, repr=False, compare=False)

    @property
    def title(self) -> str:
        return f"{self.protocol}, partial" if self.partial else self.protocol

    def summary(self) -> str:
        """Say what was scored."""
        scored = f"scored {self.walks:,} walks of {self.people:,} people"
        if not self.partial:
            return scored
        return f"{scored}. This is not the {self.protocol} benchmark, but a part: {self.partial}"

    def intervals(self) -> dict[str, dict[str, tuple[float, float]]]:
        """Return each score's 95 % interval, from drawing the people again with replacement."""
        return {
            task: {metric: interval(self.trials[task].resampled(metric)) for metric in row}
            for task, row in self.scores.items()
        }

    def compare(self, other: "Report") -> dict[str, dict[str, "Difference"]]:
        """Return each score less another model's on the same probes, drawing people in pairs."""
        probes = [
            {task: trials.probe_names() for task, trials in report.trials.items()}
            for report in (self, other)
        ]
        if self.protocol != other.protocol or probes[0] != probes[1]:
            raise ValueError(
                "these reports scored different probes, so they cannot be compared; if one model "
                "was trained on some of the people, give both a partition without them"
            )

        def difference(task: str, metric: str) -> Difference:
            gains = self.trials[task].resampled(metric) - other.trials[task].resampled(metric)
            rarer = min((gains <= 0).sum(), (gains >= 0).sum())
            points = self.scores[task][metric] - other.scores[task][metric]
            return Difference(points, interval(gains), min(2 * (rarer + 1) / (len(gains) + 1), 1.0))

        return {task: {m: difference(task, m) for m in row} for task, row in self.scores.items()}

    def rows(self, intervals: bool = False) -> list[dict[str, str]]:
        """Return the scores as text, a row for each task."""
        if not intervals:
            return self._table(self.scores, "{:.2f}".format)
        bounds = self.intervals()
        cells = {
            task: {metric: (row[metric], *bounds[task][metric]) for metric in row}
            for task, row in self.scores.items()
        }
        return self._table(cells, lambda cell: "{:.2f} ({:.1f} to {:.1f})".format(*cell))

    def view_rows(self) -> list[dict[str, str]]:
        """Return Rank-1 by probe view, as papers print it: the mean over the gallery's views."""
        means: dict[str, dict[str, float]] = {}
        for task, matrix in self.view_pairs.items():
            if task in self.scores:
                same_view = self.trials[task].task.same_view
                scores = {
                    view: [score for other, score in row.items() if same_view or other != view]
                    for view, row in matrix.items()
                }
                means[task] = {view: fmean(own) for view, own in scores.items() if own}
                means[task]["mean"] = self.scores[task]["Rank-1"]
        return self._table(means, "{:.1f}".format)

    def verification_rows(self) -> list[dict[str, str]]:
        return self._table({k: row for k, row in self.verification.items() if row}, "{:.2f}".format)

    def comparison_rows(self, other: "Report") -> list[dict[str, str]]:
        return self._table(self.compare(other), str)

    def probe_rows(self) -> list[dict[str, str]]:
        """Return each probe's rank and nearest gallery clip, for each gallery that it met."""
        return [row for trials in self.trials.values() for row in trials.rows()]

    def save(self, path: StrPath, table: Table = "scores") -> None:
        """Write one of the tables as ``.csv``, ``.md`` or ``.tex``."""
        makers: dict[str, Callable[[], list[dict[str, str]]]] = {
            "scores": self.rows,
            "intervals": lambda: self.rows(intervals=True),
            "views": self.view_rows,
            "verification": self.verification_rows,
            "probes": self.probe_rows,
        }
        if table not in makers:
            raise ValueError(unknown("table", table, makers))
        save_table(makers[table](), path)

    def save_json(self, path: StrPath) -> None:
        """Write all but each probe's result."""
        fields = {name: value for name, value in vars(self).items() if name != "trials"}
        write_json(path, fields | {"intervals": self.intervals()})

    def save_submission(self, path: StrPath) -> None:
        """Write the CSV that GREW's server scores."""
        if not self.submission:
            raise ValueError(f"the {self.protocol} protocol makes no submission; grew does")
        heading = ["videoId", *(f"rank{rank + 1}" for rank in range(CMC_RANKS))]
        write_text(
            path,
            csv_text([heading, *([name, *people] for name, people in self.submission.items())]),
        )

    def _table[T](
        self, cells: Mapping[str, Mapping[str, T]], text: Callable[[T], str]
    ) -> list[dict[str, str]]:
        columns = dict.fromkeys(column for row in cells.values() for column in row)
        return [
            {self.title: task} | {name: text(row[name]) if name in row else "-" for name in columns}
            for task, row in cells.items()
        ]


class Difference(NamedTuple):
    """One model's lead over another in points, its 95 % interval, and a two-sided p-value."""

    points: float
    interval: tuple[float, float]
    p_value: float

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.points:+.2f} ({low:+.1f} to {high:+.1f}), p = {self.p_value:.3f}"
