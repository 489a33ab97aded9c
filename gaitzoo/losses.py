"""The losses of gait recognition. Each works part by part, in float32, and averages the parts."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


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


def _batch_all(embeddings: Tensor, labels: Tensor, margin: float, centres: Tensor | None) -> Tensor:
    if embeddings.ndim != 3 or labels.shape != embeddings.shape[:1]:
        raise ValueError(
            "expected embeddings [B, P, D] and labels [B], "
            f"got {list(embeddings.shape)} and {list(labels.shape)}"
        )
    with torch.autocast(embeddings.device.type, enabled=False):
        parts = embeddings.float().transpose(0, 1)
        distances = torch.cdist(parts, parts, compute_mode="donot_use_mm_for_euclid_dist")
        same = labels[:, None] == labels
        anchors, positives = same.nonzero(as_tuple=True)
        to_positive = distances[:, anchors, positives]
        if centres is not None:
            to_centre = (parts - centres.float()[:, :, labels].mT).norm(dim=-1)
            to_positive = torch.cat([to_positive, to_centre], 1)
            anchors = torch.cat([anchors, torch.arange(len(labels), device=labels.device)])
        violations = (to_positive[..., None] - distances[:, anchors] + margin).relu()
        violations = (violations * ~same[anchors]).flatten(1)
        return (violations.sum(1) / violations.count_nonzero(1).clamp(min=1)).mean()
