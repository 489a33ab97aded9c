"""A linear probe: ridge regression from frozen features to a class or a number."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_COMPONENTS, _INNER_FOLDS = 128, 4
#: Penalties to choose from, as multiples of the features' mean variance.
_PENALTIES = (100.0, 10.0, 1.0, 0.1, 0.01)


@dataclass(frozen=True)
class Probe:
    """Scores are ``features @ weight + bias``: ``weight`` is ``[D, labellings, outputs]``.

    A number has one output. A class has one each, which is 0 for an average walker whatever the
    class's size, so that the highest gives the best balanced accuracy.
    """

    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(
        cls, features: np.ndarray, values: np.ndarray, people: np.ndarray, classes: int
    ) -> Self:
        """Fit ``features`` ``[N, D]`` to each column of ``values`` ``[N, labellings]``.

        Every person counts alike, however many walks they have. Each labelling gets the penalty
        that best predicts people who are held out from among these.
        """
        from sklearn.decomposition import PCA
        from sklearn.linear_model import Ridge
        from sklearn.model_selection import GroupKFold

        basis = PCA(min(_COMPONENTS, *features.shape), random_state=0).fit(features)
        x = basis.transform(features).astype(np.float64)
        _, owners, walks = np.unique(people, return_inverse=True, return_counts=True)
        shares = 1 / walks[owners] / len(walks)
        y = _class_codes(values, classes, shares) if classes else values[..., None].astype(float)
        scale = max(float(x.var(0).mean()), 1e-30)

        def ridge(penalty: float, rows: np.ndarray | slice) -> Ridge:
            weights = shares[rows] / shares[rows].sum()
            return Ridge(penalty * scale).fit(x[rows], y[rows].reshape(len(weights), -1), weights)

        errors = np.zeros((len(_PENALTIES), y.shape[1]))
        folds = GroupKFold(min(_INNER_FOLDS, len(walks)))
        for inner, held in folds.split(x, groups=people):
            for index, penalty in enumerate(_PENALTIES):
                misses = ridge(penalty, inner).predict(x[held]).reshape(y[held].shape) - y[held]
                errors[index] += shares[held] @ np.square(misses).sum(2)
        weight, bias = np.zeros((x.shape[1], *y.shape[1:])), np.zeros(y.shape[1:])
        for index in np.unique(best := errors.argmin(0)).tolist():
            fitted, chosen = ridge(_PENALTIES[index], slice(None)), best == index
            weight[:, chosen] = fitted.coef_.T.reshape(weight.shape)[:, chosen]
            bias[chosen] = np.reshape(fitted.intercept_, bias.shape)[chosen]
        weight = np.tensordot(basis.components_.T, weight, 1)
        return cls(weight, bias - np.tensordot(basis.mean_, weight, 1))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """``[N, D]`` -> scores ``[N, labellings, outputs]``."""
        return np.tensordot(features, self.weight, 1) + self.bias


def _class_codes(values: np.ndarray, classes: int, shares: np.ndarray) -> np.ndarray:
    """``[N, L]`` -> ``[N, L, classes]``: one over the class's share where it applies, less 1."""
    members = values[..., None] == np.arange(classes)
    return members / np.tensordot(shares, members, 1).clip(min=1e-12) - 1
