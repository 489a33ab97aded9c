"""Folds that never share a person, and labels shuffled among people."""

from collections.abc import Iterator

import numpy as np

from gaitzoo.errors import DatasetError


def split(units: np.ndarray, folds: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows to train on and to test on, keeping each person or group whole.

    The folds ignore the labels, so that shuffled labels meet them on equal terms.
    """
    from sklearn.model_selection import GroupKFold

    if not 2 <= folds <= (count := len(np.unique(units))):
        raise DatasetError(
            f"folds must lie between 2 and the {count} people or groups, got {folds}"
        )
    return GroupKFold(folds, shuffle=True, random_state=seed).split(units, groups=units)


def shuffled_labels(
    values: np.ndarray, people: np.ndarray, groups: np.ndarray, times: int, seed: int
) -> np.ndarray:
    """``[N]`` -> ``[N, times]``: each person gets another's labels, in a random order.

    If every group has one label, as a family may, whole groups trade labels instead.
    """
    uniform = len(set(zip(groups, values, strict=True))) == len(set(groups))
    _, owners, sizes = np.unique(
        groups if uniform else people, return_inverse=True, return_counts=True
    )
    starts, random = np.cumsum(sizes) - sizes, np.random.default_rng(seed)
    places = np.argsort(np.argsort(owners, kind="stable")) - starts[owners]
    shuffled = np.empty((len(values), times))
    for column in shuffled.T:
        mixed = values[np.lexsort((random.random(len(values)), owners))]
        lenders = random.permutation(len(sizes))[owners]
        column[:] = mixed[starts[lenders] + places % sizes[lenders]]
    return shuffled
