"""How well a model predicts a label for people whom it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from gaitzoo.data.labels import Labels
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.tree import Walk
from gaitzoo.evaluation import folds
from gaitzoo.evaluation.predictions import Outcomes
from gaitzoo.evaluation.probe import Probe
from gaitzoo.files import StrPath
from gaitzoo.inference.labelling import Predictions, as_features, columns
from gaitzoo.models import GaitModel
from gaitzoo.tables import save_table

BY_PERSON, BY_WALK, BASELINE = "all", "by walk", "average silhouette"
_ROW_NAMES = {BY_PERSON: "model, by person", BY_WALK: "model, by walk"}
_ROW_NAMES[BASELINE] = "average silhouette, by person"


@dataclass
class LabelReport:
    """The result of ``cross_validate``.

    Attributes:
        scores: row -> metric -> value. The rows are ``"all"``, where each person counts once,
            ``"by walk"`` and ``"average silhouette"``.
        intervals: the same rows' 95 % intervals, over people.
        repeats: the balanced accuracy or R² by person, of each split into folds on its own.
        p_value: the share of labellings, shuffled among people, that scored at least as well.
        confusion: ``"all"`` and ``"by walk"`` -> true class -> predicted class -> count.
        predictions: each walk's mean scores, from the folds that held its person out.
        truth: each of those walks' class or number.
        model: fitted to everyone, for ``save_model`` and ``predict``.
    """

    scores: dict[str, dict[str, float]]
    intervals: dict[str, dict[str, tuple[float, float]]]
    repeats: list[float]
    p_value: float | None
    confusion: dict[str, dict[str, dict[str, int]]]
    predictions: Predictions
    truth: list[str]
    notes: list[str]
    model: GaitModel | None = None

    def rows(self) -> list[dict[str, str]]:
        """Return the table as text, each score with its interval."""

        def cell(row: str, metric: str) -> str:
            digits = ".1f" if self.confusion else ".3g"
            low, high = self.intervals[row][metric]
            return f"{self.scores[row][metric]:{digits}} ({low:{digits}} to {high:{digits}})"

        return [
            {"": _ROW_NAMES[row]} | {metric: cell(row, metric) for metric in metrics}
            for row, metrics in self.scores.items()
        ]

    def confusion_rows(self, row: str = BY_PERSON) -> list[dict[str, str]]:
        return [
            {f"true, {_ROW_NAMES[row].partition(', ')[2]}": true}
            | {f"predicted {name}": str(count) for name, count in counts.items()}
            for true, counts in self.confusion.get(row, {}).items()
        ]

    def summary(self) -> str:
        """Say what was scored, and how likely luck is to do as well."""
        found, metric = self.predictions, "balanced accuracy" if self.confusion else "R²"
        text = f"{found.target} of {len(set(found.people)):,} people, {len(found.walks):,} walks."
        if len(self.repeats) > 1:
            text += (
                f" In {len(self.repeats)} splits into folds, the {metric} ran from "
                f"{min(self.repeats):.3g} to {max(self.repeats):.3g}."
            )
        if self.p_value is not None:
            text += f" Against labels shuffled among people, p = {self.p_value:.3f}."
        return text

    def save(self, path: StrPath) -> None:
        """Write the table as ``.csv``, ``.md`` or ``.tex``."""
        save_table(self.rows(), path)

    def save_predictions(self, path: StrPath) -> None:
        """Write each walk's out-of-fold prediction beside its true label."""
        rows = zip(self.predictions.rows(), self.truth, strict=True)
        save_table([{**row, "true": true} for row, true in rows], path)


class Experiment:
    """Labelled walks, split into folds several times over."""

    def __init__(
        self, walks: Sequence[Walk], labels: Labels, *, count: int, repeats: int, seed: int
    ) -> None:
        if not 1 <= repeats <= 1000:
            raise ValueError(f"repeats must lie between 1 and 1,000, got {repeats}")
        self.walks, self.labels, self.seed = walks, labels, seed
        self.values, self.people = columns(walks, labels)
        self.groups = np.array([labels.groups.get(person, person) for person in self.people])
        seeds = np.random.default_rng(seed).integers(2**31, size=repeats).tolist()
        self.splits = [list(folds.split(self.groups, count, each)) for each in seeds]

    def report(
        self,
        embed: Callable[[np.ndarray], Tensor],
        silhouettes: np.ndarray,
        permutations: int,
        omissions: Omissions,
    ) -> LabelReport:
        """Score ``embed(training rows)``, which gives all walks' embeddings, and the baseline."""
        if not 0 <= permutations <= 10_000:
            raise ValueError(f"permutations must lie between 0 and 10,000, got {permutations}")
        shuffled = folds.shuffled_labels(
            self.values, self.people, self.groups, permutations, self.seed
        )
        labellings = np.c_[self.values, shuffled]
        scores, repeats = self._out_of_fold(lambda rows: as_features(embed(rows)), labellings)
        baseline, _ = self._out_of_fold(lambda rows: silhouettes, labellings[:, :1])
        real, *luck = (
            Outcomes(self.people, labellings[:, index], scores[:, index]).by_person().headline()
            for index in range(permutations + 1)
        )
        walks = Outcomes(self.people, self.values, scores[:, 0])
        rows = {BY_PERSON: walks.by_person(), BY_WALK: walks}
        confusion = {row: self._confusion(rows[row]) for row in rows if self.labels.classes}
        rows[BASELINE] = Outcomes(self.people, self.values, baseline[:, 0]).by_person()
        classes, names = self.labels.classes, [walk.name for walk in self.walks]
        return LabelReport(
            scores={row: outcomes.metrics() for row, outcomes in rows.items()},
            intervals={row: outcomes.intervals(self.seed) for row, outcomes in rows.items()},
            repeats=repeats,
            p_value=(1 + sum(each >= real for each in luck)) / (1 + len(luck)) if luck else None,
            confusion=confusion,
            predictions=Predictions(
                self.labels.target, classes, names, self.people.tolist(), walks.scores, omissions
            ),
            truth=[classes[int(value)] if classes else f"{value:.10g}" for value in self.values],
            notes=[*self.labels.notes, *omissions.lines()],
        )

    def _out_of_fold(
        self, features_for: Callable[[np.ndarray], np.ndarray], labellings: np.ndarray
    ) -> tuple[np.ndarray, list[float]]:
        """Return the mean scores ``[N, labellings, outputs]``, and each split's own headline."""
        classes, headlines = len(self.labels.classes), []
        total = np.zeros((*labellings.shape, max(classes, 1)))
        for split in self.splits:
            scores = np.empty_like(total)
            for train, test in split:
                features = features_for(train)
                probe = Probe.fit(features[train], labellings[train], self.people[train], classes)
                scores[test] = probe(features[test])
            headlines.append(
                Outcomes(self.people, self.values, scores[:, 0]).by_person().headline()
            )
            total += scores
        return total / len(self.splits), headlines

    def _confusion(self, outcomes: Outcomes) -> dict[str, dict[str, int]]:
        classes = self.labels.classes
        counts = zip(classes, outcomes.confusion().tolist(), strict=True)
        return {true: dict(zip(classes, row, strict=True)) for true, row in counts}
