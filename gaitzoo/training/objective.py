"""A model and its losses as one module."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gaitzoo import ranks
from gaitzoo.losses import CenterAugmentedTripletLoss, PartCrossEntropy
from gaitzoo.models import GaitModel
from gaitzoo.training.recipe import Recipe


class Losses(NamedTuple):
    """``total`` carries gradients. ``spread`` is how much embeddings differ, for their size."""

    total: Tensor
    triplet: Tensor
    cross_entropy: Tensor
    spread: Tensor


class Objective(nn.Module):
    """A recipe's triplet loss, over the batches of all ranks, plus its cross-entropy."""

    def __init__(self, model: GaitModel, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = model, recipe
        self.triplet = CenterAugmentedTripletLoss(margin=recipe.margin)
        self.cross_entropy = PartCrossEntropy(scale=recipe.scale, smoothing=recipe.smoothing)

    def forward(self, clips: Tensor, lengths: Tensor | None, labels: Tensor, step: int) -> Losses:
        """``[B, T, H, W]``, ``[B]``, ``[B]``; ``step`` tells CTL when to start."""
        embeddings = self.model(clips, lengths).float()
        with torch.autocast(clips.device.type, enabled=False):
            everyone = ranks.gather_batch(embeddings)
            started = self.recipe.ctl_start is not None and step >= self.recipe.ctl_start
            centres = self.model.get_classifier().weight if started else None
            triplet = self.triplet(everyone, ranks.gather_batch(labels), centres)
            cross_entropy = torch.zeros_like(triplet)
            if self.recipe.cross_entropy:
                cross_entropy = self.cross_entropy(self.model.classify(embeddings), labels)
        everyone = everyone.detach()
        spread = (everyone - everyone.mean(0)).norm() / everyone.norm().clamp(min=1e-30)
        total = triplet + self.recipe.cross_entropy * cross_entropy
        return Losses(total, triplet.detach(), cross_entropy.detach(), spread)
