"""What a run minimises."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gaitzoo import distributed
from gaitzoo.distances import without_autocast
from gaitzoo.losses import CenterAugmentedTripletLoss, ContrastiveLoss, PartCrossEntropy
from gaitzoo.models import GaitModel
from gaitzoo.training.batches import Batch
from gaitzoo.training.recipe import Recipe


class Losses(NamedTuple):
    """``total`` is minimised and ``terms`` are logged. ``embeddings`` are watched for collapse."""

    total: Tensor
    terms: dict[str, Tensor]
    embeddings: Tensor


class Objective(nn.Module):
    """Runs the model on a batch, and returns the losses. Its own parameters are trained too."""

    def forward(self, model: GaitModel, batch: Batch) -> Losses:
        raise NotImplementedError

    def adapt(self, model: GaitModel, classes: int) -> None:
        """Give the model the classifier that this objective needs, before training."""
        model.reset_classifier(0)


class IdentityObjective(Objective):
    """A recipe's triplet and contrastive losses, over all ranks' batches, and its cross-entropy."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.triplet = CenterAugmentedTripletLoss(margin=recipe.margin)
        self.contrast = ContrastiveLoss()
        self.cross_entropy = PartCrossEntropy(scale=recipe.scale, smoothing=recipe.smoothing)

    def adapt(self, model: GaitModel, classes: int) -> None:
        needed = self.recipe.cross_entropy or self.recipe.ctl_start is not None
        model.reset_classifier(classes if needed else 0)

    def forward(self, model: GaitModel, batch: Batch) -> Losses:
        embeddings, recipe = model(batch.clips, batch.lengths).float(), self.recipe
        with without_autocast(embeddings):
            everyone, labels = map(distributed.gather_batch, (embeddings, batch.labels))
            started = recipe.ctl_start is not None and batch.step >= recipe.ctl_start
            centres = model.get_classifier().weight if started else None
            terms = {"triplet": self.triplet(everyone, labels, centres)}
            if recipe.contrast:
                terms["contrast"] = self.contrast(everyone, labels)
            terms["cross_entropy"] = torch.zeros_like(terms["triplet"])
            if recipe.cross_entropy:
                logits = model.classify(embeddings)
                terms["cross_entropy"] = self.cross_entropy(logits, batch.labels)
        weighted = [getattr(recipe, name) * term for name, term in terms.items()]
        return Losses(torch.stack(weighted).sum(), terms, everyone)


class EmbeddingObjective(Objective):
    """``loss(embeddings, labels)``, in float32 and over the batches of all ranks.

    The labels number the people, unless a table or the dataset gives numbers of its own.
    """

    def __init__(self, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, model: GaitModel, batch: Batch) -> Losses:
        embeddings = distributed.gather_batch(model(batch.clips, batch.lengths).float())
        with without_autocast(embeddings):
            labels = batch.extras.get("targets", batch.labels)
            loss = self.loss(embeddings, distributed.gather_batch(labels))
        if not isinstance(loss, Tensor) or loss.ndim:
            found = list(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise ValueError(f"an objective must return one number as a tensor, got {found}")
        return Losses(loss, {}, embeddings)
