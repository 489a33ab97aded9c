"""Linear maps, one for each part, that shrink the ways in which one person's walks differ.

Features are ``[N, P, C]``, and a map is ``[P, C, D]``.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from gaitzoo.distances import distance
from gaitzoo.evaluation.metrics import retrieval

_SHRINKAGES, _POWERS = (0.02, 0.08, 0.3, 0.7), (0.25, 0.5)
_NEIGHBOURS, _LEAST_SHRINKAGE = 6, 0.1
_MOST_SCORED, _MOST_QUERIES = 2000, 8000


def apply(features: Tensor, maps: Tensor) -> Tensor:
    return torch.einsum("npc,pcd->npd", features, maps)


def from_people(features: Tensor, people: Tensor, dim: int) -> tuple[Tensor, float]:
    """Discriminant analysis. Return the maps, and the shrinkage that best suits held-out people.

    The first ``dim`` features are the embedding as it is, which a shrinkage of 1 keeps.
    """
    half = people.unique(return_inverse=True)[1] % 2 == 0
    precisions = [
        [
            _mean_precision(
                apply(features[~side][:_MOST_SCORED], maps), people[~side][:_MOST_SCORED]
            )
            for maps, _ in _candidates(features[side], people[side], dim)
        ]
        for side in (half, ~half)
    ]
    best = int(torch.tensor(precisions).sum(0).argmax())
    return next(each for i, each in enumerate(_candidates(features, people, dim)) if i == best)


def from_neighbours(embeddings: Tensor) -> tuple[Tensor, float]:
    """Without names, a walk's nearest neighbours stand in for its person's other walks.

    Return the maps, and Ledoit and Wolf's shrinkage. It has a floor: some neighbours are wrong.
    """
    from sklearn.covariance import ledoit_wolf_shrinkage

    queries = embeddings[:: -(-len(embeddings) // _MOST_QUERIES)]
    nearest = torch.cat(
        [
            distance(block.float(), embeddings.float()).topk(_NEIGHBOURS + 1, largest=False).indices
            for block in queries.split(512)
        ]
    )
    steps = [queries - embeddings[column] for column in nearest.T[1:]]
    parts = steps[-1].unbind(1)
    estimate = sum(ledoit_wolf_shrinkage(part.numpy(), assume_centered=True) for part in parts)
    shrinkage = max(float(estimate) / len(parts), _LEAST_SHRINKAGE)
    scatter = torch.stack([_covariance(step) for step in steps]).mean(0)
    return _whitening(torch.linalg.eigh(scatter), shrinkage), shrinkage


def _candidates(features: Tensor, people: Tensor, dim: int) -> Iterator[tuple[Tensor, float]]:
    parts, width = features.shape[1:]
    yield torch.eye(width, dim, dtype=features.dtype).expand(parts, -1, -1), 1.0
    _, owners, walks = people.unique(return_inverse=True, return_counts=True)
    sums = features.new_zeros(len(walks), parts, width).index_add_(0, owners, features)
    within = _covariance(features - (sums / walks[:, None, None])[owners])
    spectrum, total = torch.linalg.eigh(within), _covariance(features - features.mean(0))
    for shrinkage in _SHRINKAGES:
        white = _whitening(spectrum, shrinkage)
        # Keep the directions in which people differ most, and stress the best of those.
        variances, axes = torch.linalg.eigh(white.mT @ total @ white)
        for power in _POWERS:
            yield white @ axes[..., -dim:] * (variances[:, None, -dim:] + 0.1) ** power, shrinkage


def _covariance(deviations: Tensor) -> Tensor:
    return torch.einsum("npc,npd->pcd", deviations, deviations) / len(deviations)


def _whitening(spectrum: tuple[Tensor, Tensor], shrinkage: float) -> Tensor:
    variances, axes = spectrum
    mean = variances.mean(1, keepdim=True).clamp(min=1e-3 * float(variances.mean()))
    return axes * variances.clamp(min=0).lerp(mean, shrinkage)[:, None].rsqrt()


def _mean_precision(embeddings: Tensor, people: Tensor) -> float:
    """Match every second walk against the others."""
    x = embeddings.float()
    probes = torch.isin(people[1::2], people[::2])
    return retrieval(distance(x[1::2][probes], x[::2]), people[1::2][probes], people[::2]).map
