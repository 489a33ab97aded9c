"""Linear maps, one for each part, that shrink the ways in which one person's walks differ.

Features are ``[N, P, C]``, and a map is ``[P, C, D]``.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from gaitzoo.distances import distance
from gaitzoo.evaluation.metrics import retrieval

_SHRINKAGES, _POWERS = (0.005, 0.02, 0.08, 0.3, 0.7), (0.2, 0.35)
_MOST_LINKS, _HOPS, _ROUNDS = 12, 7, 3
_PEOPLE_TO_DISCRIMINATE = 16
_MOST_SCORED, _MOST_LINKED = 2000, 20_000


def apply(features: Tensor, maps: Tensor) -> Tensor:
    return torch.einsum("npc,pcd->npd", features, maps)


def from_people(features: Tensor, people: Tensor, dim: int) -> tuple[Tensor, float]:
    """Discriminant analysis. Return the maps, and the shrinkage that best suits held-out people.

    The first ``dim`` features are the embedding as it is, which a shrinkage of 1 keeps. Of a small
    set, only they are whitened.
    """
    names, owners = people.unique(return_inverse=True)
    width = features.shape[2]
    # With less, the directions in which these people differ say little about other people.
    if len(names) < _PEOPLE_TO_DISCRIMINATE or 2 * len(features) < width:
        shrinkage, within = _least_shrinkage(len(features)), _within(features[..., :dim], people)
        kept = torch.eye(width, dim, dtype=features.dtype)
        return kept @ _whitening(torch.linalg.eigh(within), shrinkage), shrinkage
    half = owners % 2 == 0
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
    """Without names, chains of near neighbours stand in for one person's walks.

    Each round whitens the last one's chains, and so finds better ones. Return the maps, and Ledoit
    and Wolf's shrinkage. It has a floor: some neighbours are wrong, the more so among few walks.
    """
    from sklearn.covariance import ledoit_wolf_shrinkage

    x = white = embeddings[:: -(-len(embeddings) // _MOST_LINKED)]
    random = torch.Generator().manual_seed(0)
    # In a small set, few of a walk's neighbours can be the same person.
    links = min(max(round(len(x) ** 0.5 / 5), 3), _MOST_LINKS)
    for _ in range(_ROUNDS):
        nearest = _nearest(white.float(), 2 * links)
        ends = [_chain_ends(nearest[:, :links], random) for _ in range(2 * links)]
        # Chains cross from view to view. Plain neighbours also reach a change of clothes.
        others = [*ends, *nearest.T[::2]]
        scatter = sum(_covariance(x - x[column]) for column in others) / len(others)
        parts = (x - x[nearest[:, -1]]).unbind(1)
        estimate = sum(ledoit_wolf_shrinkage(part.numpy(), assume_centered=True) for part in parts)
        shrinkage = max(float(estimate) / len(parts), _least_shrinkage(len(x)))
        maps = _whitening(torch.linalg.eigh(scatter), shrinkage)
        white = apply(x, maps)
    return maps, shrinkage


def _nearest(x: Tensor, count: int) -> Tensor:
    """Return each walk's nearest others, ``[N, count]``."""
    blocks = (distance(block, x).topk(count + 1, largest=False) for block in x.split(512))
    return torch.cat([block.indices[:, 1:] for block in blocks])


def _chain_ends(nearest: Tensor, random: torch.Generator) -> Tensor:
    """From each walk, take some random steps between walks that are among each other's nearest."""
    here = torch.arange(len(nearest))
    mutual = (nearest[nearest] == here[:, None, None]).any(2)
    for _ in range(_HOPS):
        chance, link = (torch.rand(nearest.shape, generator=random) * mutual[here]).max(1)
        here = torch.where(chance > 0, nearest[here, link], here)
    return here


def _candidates(features: Tensor, people: Tensor, dim: int) -> Iterator[tuple[Tensor, float]]:
    parts, width = features.shape[1:]
    yield torch.eye(width, dim, dtype=features.dtype).expand(parts, -1, -1), 1.0
    spectrum = torch.linalg.eigh(_within(features, people))
    total = _covariance(features - features.mean(0))
    for shrinkage in _SHRINKAGES:
        white = _whitening(spectrum, shrinkage)
        # Keep the directions in which people differ most, and stress the best of those.
        variances, axes = torch.linalg.eigh(white.mT @ total @ white)
        for power in _POWERS:
            yield white @ axes[..., -dim:] * (variances[:, None, -dim:] + 0.1) ** power, shrinkage


def _within(features: Tensor, people: Tensor) -> Tensor:
    """Return the covariance of walks about their person's mean."""
    _, owners, walks = people.unique(return_inverse=True, return_counts=True)
    sums = features.new_zeros(len(walks), *features.shape[1:]).index_add_(0, owners, features)
    return _covariance(features - (sums / walks[:, None, None])[owners])


def _least_shrinkage(walks: int) -> float:
    return max(0.15, 150 / (150 + walks))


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
