"""Scores for deciding whether two walks show one person."""

import numpy as np
import torch
from torch import Tensor

_RATES = (0.01, 0.001)
#: A task with more pairs than this is judged by a sample of its impostor pairs.
_MOST_PAIRS = 2**21


class PairDistances:
    """Collects the distances of genuine and of impostor pairs, out of about so many."""

    def __init__(self, pairs: int) -> None:
        self.share, self.random = _MOST_PAIRS / max(pairs, 1), np.random.default_rng(0)
        self.genuine: list[Tensor] = []
        self.impostor: list[Tensor] = []

    def add(self, distances: Tensor, matches: Tensor, ignored: Tensor) -> None:
        """All three are ``[N, M]``."""
        self.genuine.append(distances[matches & ~ignored].cpu())
        if self.share < 1:
            count = distances.numel()
            some = torch.from_numpy(self.random.integers(count, size=round(count * self.share) + 1))
            distances, matches = (each.take(some.to(each.device)) for each in (distances, matches))
        self.impostor.append(distances[~matches].cpu())

    def scores(self) -> dict[str, float]:
        return verification(torch.cat(self.genuine).numpy(), torch.cat(self.impostor).numpy())


def verification(genuine: np.ndarray, impostor: np.ndarray) -> dict[str, float]:
    """Return the equal error rate, and the true accepts at some false-accept rates, in percent.

    A rate is left out if fewer than ten impostor pairs would be accepted at it.
    """
    if not len(genuine) or not len(impostor):
        return {}
    genuine, impostor = np.sort(genuine), np.sort(impostor)
    # The rates with the threshold at each genuine distance.
    accepts = np.searchsorted(impostor, genuine, "right") / len(impostor)
    rejects = 1 - np.searchsorted(genuine, genuine, "right") / len(genuine)
    scores = {"EER": 100 * float(np.maximum(accepts, rejects).min())}
    for rate in (rate for rate in _RATES if rate * len(impostor) >= 10):
        scores[f"TAR at FAR {100 * rate:g} %"] = 100 * float(np.mean(accepts <= rate))
    return scores
