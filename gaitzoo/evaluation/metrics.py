"""Where each probe's matches rank, and the metrics that follow from that."""

import logging
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

log = logging.getLogger(__name__)

#: Distances ranked at once, which bounds the memory.
BLOCK = 2**22


class Ranking(NamedTuple):
    """For each probe: its best match's rank from 1 (0 if it has none), its AP and its INP."""

    first: Tensor
    average_precision: Tensor
    inverse_negative_penalty: Tensor

    @classmethod
    def join(cls, blocks: Iterable["Ranking"]) -> "Ranking":
        return cls(*(torch.cat(column) for column in zip(*blocks, strict=True)))

    @property
    def matched(self) -> Tensor:
        return self.first > 0

    def rank(self, k: int, *, unmatched_miss: bool = False) -> float:
        """Return the share of probes with a match among their ``k`` nearest."""
        hits = int((self.matched & (self.first <= k)).sum())
        return hits / (len(self.first) if unmatched_miss else int(self.matched.sum()))

    @property
    def map(self) -> float:
        return float(self.average_precision[self.matched].mean())

    @property
    def minp(self) -> float:
        return float(self.inverse_negative_penalty[self.matched].mean())


def rank_matches(distances: Tensor, matches: Tensor, ignored: Tensor | None = None) -> Ranking:
    """Rank the true ``matches`` among ``distances``, leaving out ``ignored``; all are ``[N, M]``.

    Only the matches are sorted; the others are counted between them. A tie goes against the
    match, so equal embeddings cannot score by the order of the gallery.
    """
    if not distances.isfinite().all():
        raise ValueError("the distances hold NaN or infinity, so the embeddings are broken")
    others = ~matches if ignored is None else ~(matches | ignored)
    matches = matches if ignored is None else matches & ~ignored
    counts = matches.sum(1)
    most = max(int(counts.max()), 1)
    nearest = distances.where(matches, torch.inf).topk(most, largest=False).values
    slots = torch.searchsorted(nearest, distances.contiguous())
    ahead = slots.new_zeros(len(slots), most + 1).scatter_add_(1, slots, others.long()).cumsum(1)

    counts, order = counts.cpu(), torch.arange(1, most + 1)
    ranks = ahead[:, :most].cpu() + order
    precision = (order / ranks.double()) * (order <= counts[:, None])
    last = precision.gather(1, (counts[:, None] - 1).clamp(min=0))[:, 0]
    return Ranking(ranks[:, 0] * (counts > 0), precision.sum(1) / counts.clamp(min=1), last)


def to_codes(*groups: Iterable[Hashable]) -> list[Tensor]:
    """Number the values of several sequences consistently."""
    codes: dict[Hashable, int] = {}
    plain = (group.tolist() if hasattr(group, "tolist") else group for group in groups)
    return [
        torch.tensor(
            [codes.setdefault(_plain(value), len(codes)) for value in group], dtype=torch.long
        )
        for group in plain
    ]


def _plain(value: Hashable) -> Hashable:
    return value.item() if isinstance(value, Tensor) else value  # Tensors hash by identity.


@dataclass(frozen=True)
class RetrievalScores:
    """Fractions, over the ``probes`` that have a match in the gallery; ``skipped`` had none."""

    rank1: float
    rank5: float
    rank10: float
    map: float
    minp: float
    probes: int
    skipped: int


def retrieval(
    distances: Any, probe_ids: Iterable[Hashable], gallery_ids: Iterable[Hashable]
) -> RetrievalScores:
    """Score distances ``[N, M]`` given the N probes' and the M gallery clips' people."""
    distances = torch.as_tensor(distances).detach()
    distances = distances.to(torch.promote_types(distances.dtype, torch.float32))
    probes, gallery = (codes.to(distances.device) for codes in to_codes(probe_ids, gallery_ids))
    if distances.shape != (len(probes), len(gallery)):
        raise ValueError(
            f"expected distances [{len(probes)}, {len(gallery)}] for these ids, "
            f"got {list(distances.shape)}"
        )
    if not torch.isin(probes, gallery).any():
        raise ValueError("no probe's person is in the gallery, so there is nothing to score")
    rows = max(BLOCK // len(gallery), 1)
    ranking = Ranking.join(
        rank_matches(block, ids[:, None] == gallery)
        for block, ids in zip(distances.split(rows), probes.split(rows), strict=True)
    )
    scored = int(ranking.matched.sum())
    if skipped := len(probes) - scored:
        log.warning(
            "left out %d of %d probes, whose person is not in the gallery", skipped, len(probes)
        )
    return RetrievalScores(
        ranking.rank(1),
        ranking.rank(5),
        ranking.rank(10),
        ranking.map,
        ranking.minp,
        scored,
        skipped,
    )
