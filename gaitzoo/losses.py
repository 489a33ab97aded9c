"""The losses of gait recognition. Each works in float32, and averages over the parts."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo.distances import without_autocast


class TripletLoss(nn.Module):
    """Batch-all triplet loss: the mean over the triplets that violate the margin.

    As in the published recipes, an anchor counts among its own positives. People need not occur
    equally often, and a batch without a valid triplet gives 0.
    """

    def __init__(self, *, margin: float = 0.2) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """``[B, P, D]``, ``[B]`` -> scalar."""
        return _batch_all(embeddings, labels, self.margin, centres=None)


class CenterAugmentedTripletLoss(TripletLoss):
    """GLGait's CTL: the triplet loss with each anchor's class centre as one more positive."""

    def forward(self, embeddings: Tensor, labels: Tensor, centres: Tensor | None = None) -> Tensor:
        """``[B, P, D]``, ``[B]``, ``[P, D, classes]`` -> scalar.

        ``centres`` is ``model.get_classifier().weight``. Leave it out during the warm-up, which
        gives the plain triplet loss.
        """
        return _batch_all(embeddings, labels, self.margin, centres)


class ContrastiveLoss(nn.Module):
    """Supervised contrastive loss (Khosla et al., 2020) on the distance that matching uses.

    Each clip must pick its own person's other clips out of the batch. The parts' distances are
    averaged first, so a part may stay unsure where the others are not. A clip that is alone of
    its person adds 0.
    """

    def __init__(self, *, sharpness: float = 3.3) -> None:
        super().__init__()
        self.sharpness = sharpness

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """``[B, P, D]``, ``[B]`` -> scalar."""
        _check_shapes(embeddings, labels)
        itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        same = (labels[:, None] == labels) & ~itself
        logits = self.logits(embeddings, embeddings).masked_fill(itself, -1e30)
        return F.cross_entropy(logits, same / same.sum(1, keepdim=True).clamp(min=1))

    def logits(self, these: Tensor, those: Tensor) -> Tensor:
        """``[B, P, D]``, ``[N, P, D]`` -> ``[B, N]``, higher for nearer."""
        with without_autocast(these):
            x, y = (each.float().transpose(0, 1) for each in (these, those))
            return -self.sharpness * pairwise_distances(x, y).mean(0)


class PartCrossEntropy(nn.Module):
    """Cross-entropy of every part's logits. ``scale`` sharpens the cosines of ``classify``."""

    def __init__(self, *, scale: float = 16.0, smoothing: float = 0.1) -> None:
        super().__init__()
        self.scale, self.smoothing = scale, smoothing

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """``[B, P, classes]``, ``[B]`` -> scalar."""
        return F.cross_entropy(
            logits.float().flatten(0, 1) * self.scale,
            labels.repeat_interleave(logits.shape[1]),
            label_smoothing=self.smoothing,
        )


def _check_shapes(embeddings: Tensor, labels: Tensor) -> None:
    if embeddings.ndim != 3 or labels.shape != embeddings.shape[:1]:
        raise ValueError(
            "expected embeddings [B, P, D] and labels [B], "
            f"got {list(embeddings.shape)} and {list(labels.shape)}"
        )


def _batch_all(embeddings: Tensor, labels: Tensor, margin: float, centres: Tensor | None) -> Tensor:
    _check_shapes(embeddings, labels)
    with without_autocast(embeddings):
        parts = embeddings.float().transpose(0, 1)
        distances, same = pairwise_distances(parts, parts), labels[:, None] == labels
        positives = (distances + margin).masked_fill(~same, -torch.inf)
        if centres is not None:
            to_centre = (parts - centres.float()[:, :, labels].mT).norm(dim=-1, keepdim=True)
            positives = torch.cat([positives, to_centre + margin], -1)
        negatives = distances.masked_fill(same, torch.inf)
        # A violating triplet adds its positive and subtracts its negative. Counting how often each
        # distance does so needs no list of triplets, whose length only the device would know.
        pulls, pushes = _count_below(negatives, positives), _count_below(-positives, -negatives)
        pulled, pushed = (
            (counts * each.nan_to_num(torch.nan, 0, 0)).sum((1, 2))
            for counts, each in ((pulls, positives), (pushes, negatives))
        )
        return ((pulled - pushed) / pulls.sum((1, 2)).clamp(min=1)).mean()


def pairwise_distances(x: Tensor, y: Tensor) -> Tensor:
    """``[P, N, D]``, ``[P, M, D]`` -> ``[P, N, M]`` by a matrix product, with gradient 0 at 0."""
    centre = y.detach().mean(1, keepdim=True)  # Smaller numbers lose fewer digits below.
    x, y = x - centre, y - centre
    norms = x.square().sum(-1)[:, :, None] + y.square().sum(-1)[:, None]
    squares = torch.baddbmm(norms, x, y.mT, alpha=-2)
    together = squares <= 1e-6 * norms  # All that is left is rounding.
    return squares.masked_fill(together, 1).sqrt().masked_fill(together, 0)


@torch.no_grad()
def _count_below(values: Tensor, limits: Tensor) -> Tensor:
    """For each limit, count the values in its row that lie under it."""
    return torch.searchsorted(values.sort().values, limits.contiguous())
