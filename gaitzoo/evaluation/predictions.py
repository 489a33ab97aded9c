"""Scores for predicted classes and numbers."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

_RESAMPLES = 400


@dataclass(frozen=True)
class Outcomes:
    """Each row's person, its true class or number, and a model's ``scores`` ``[N, outputs]``.

    One output is a number, and several are classes.
    """

    people: np.ndarray
    values: np.ndarray
    scores: np.ndarray

    @property
    def predicted(self) -> np.ndarray:
        return self.scores.argmax(1) if self.scores.shape[1] > 1 else self.scores[:, 0]

    def by_person(self) -> Self:
        """Average each person's walks. A person whose class changes has a row for each class."""
        is_class = self.scores.shape[1] > 1
        owners = np.unique(self.people, return_inverse=True)[1]
        units = owners * self.scores.shape[1] + self.values.astype(int) * is_class
        _, first, rows, counts = np.unique(
            units, return_index=True, return_inverse=True, return_counts=True
        )
        columns = [np.bincount(rows, column) / counts for column in (self.values, *self.scores.T)]
        return type(self)(self.people[first], columns[0], np.stack(columns[1:], 1))

    def headline(self) -> float:
        """Return the balanced accuracy in percent, or R². Higher is better."""
        from sklearn import metrics

        if self.scores.shape[1] == 1:
            return float(metrics.r2_score(self.values, self.predicted))
        recalls = [np.mean(self.predicted[self.values == c] == c) for c in np.unique(self.values)]
        return 100 * float(np.mean(recalls))

    def metrics(self) -> dict[str, float]:
        """Balanced accuracy and AUC in percent, or the mean absolute error and R²."""
        from sklearn import metrics

        if self.scores.shape[1] == 1:
            error = metrics.mean_absolute_error(self.values, self.predicted)
            return {"MAE": float(error), "R²": self.headline()}
        # Each class against the rest. The two scores of two classes rank walkers alike.
        areas = [_auc(self.values == c, self.scores[:, int(c)]) for c in np.unique(self.values)]
        return {"Balanced accuracy": self.headline(), "AUC": 100 * float(np.mean(areas))}

    def confusion(self) -> np.ndarray:
        """Count the rows, ``[true class, predicted class]``."""
        from sklearn.metrics import confusion_matrix

        return confusion_matrix(self.values, self.predicted, labels=range(self.scores.shape[1]))

    def intervals(self, seed: int) -> dict[str, tuple[float, float]]:
        """Return each metric's 95 % interval, from drawing the people again with replacement."""
        import sklearn

        members = [np.flatnonzero(self.people == person) for person in np.unique(self.people)]
        random, samples = np.random.default_rng(seed), []
        with sklearn.config_context(skip_parameter_validation=True), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A draw may lack a class, and then has no AUC.
            for draw in random.integers(len(members), size=(_RESAMPLES, len(members))):
                rows = np.concatenate([members[index] for index in draw])
                drawn = type(self)(self.people[rows], self.values[rows], self.scores[rows])
                samples.append(drawn.metrics())
        return {
            name: tuple(np.nanpercentile([each[name] for each in samples], [2.5, 97.5]).tolist())  # type: ignore[misc]
            for name in samples[0]
        }


def _auc(positive: np.ndarray, scores: np.ndarray) -> float:
    """Mann and Whitney's form, which is quick enough to resample."""
    others = np.sort(scores[~positive])
    below = [np.searchsorted(others, scores[positive], side) for side in ("left", "right")]
    return np.mean(below) / len(others)
