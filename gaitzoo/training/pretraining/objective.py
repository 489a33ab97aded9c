"""What a model learns from rendered people, whose truth is known."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo import distributed
from gaitzoo.distances import without_autocast
from gaitzoo.losses import ContrastiveLoss
from gaitzoo.models import GaitModel
from gaitzoo.training.batches import Batch
from gaitzoo.training.objective import Losses, Objective
from gaitzoo.training.pretraining.batches import POSE, TRAITS
from gaitzoo.training.pretraining.recipe import PretrainingRecipe

_STRIPS, _RAMP_STEPS = 4, 1000


class TruthObjective(Objective):
    """Four losses, through three linear layers that are thrown away afterwards.

    - traits: the embedding gives the person's build and stride, in their usual clothes.
    - poses: each frame's features give its joints and camera, if the model keeps its frames apart.
    - contrast: a walk lies nearest to the same person's other walks.
    - prototypes: it lies nearer to where its traits map to than to where any stranger's do.
    """

    def __init__(self, model: GaitModel, recipe: PretrainingRecipe) -> None:
        super().__init__()
        self.recipe, (parts, dim) = recipe, model.embedding_shape
        self.contrast = ContrastiveLoss()
        self.read_traits = nn.Linear(parts * dim, TRAITS)
        self.place_traits = nn.Linear(TRAITS, parts * dim)
        channels = _frame_channels(model)
        self.read_pose = nn.Linear(_STRIPS * channels, POSE) if channels else None
        # The later components of the traits show less, so they count less.
        weights = 1 / (1 + torch.arange(TRAITS) / 16)
        self.weights = nn.Buffer(weights / weights.mean())
        with torch.no_grad():
            self.place_traits.weight.mul_(4 / dim**0.5)
            if self.read_pose is not None:
                self.read_pose.weight.mul_(0.1)

    def forward(self, model: GaitModel, batch: Batch) -> Losses:
        features = model.forward_features(batch.clips)
        embeddings, traits = model.forward_head(features).float(), batch.extras["traits"]
        with without_autocast(embeddings):
            everyone = distributed.gather_batch(embeddings)
            errors = self.read_traits(embeddings.flatten(1)) - traits[batch.labels]
            places = self.place_traits(traits * self.weights.sqrt())
            nearness = self.contrast.logits(embeddings, places.view(-1, *embeddings.shape[1:]))
            terms = {
                "traits": (self.weights * errors.square()).mean(),
                "contrast": self.contrast(everyone, distributed.gather_batch(batch.labels)),
                "prototypes": F.cross_entropy(nearness, batch.labels),
            }
            if self.read_pose is not None:
                strips = F.adaptive_avg_pool2d(features.float().mean(3), (_STRIPS, None))
                poses = self.read_pose(strips.flatten(2))
                terms["poses"] = F.smooth_l1_loss(poses, batch.extras["poses"])
        # Until the regressions have taught it to see, telling people apart is mostly noise.
        ramp = dict.fromkeys(["contrast", "prototypes"], min(0.2 + batch.step / _RAMP_STEPS, 1))
        weighted = [getattr(self.recipe, name) * ramp.get(name, 1) * terms[name] for name in terms]
        return Losses(torch.stack(weighted).sum(), terms, everyone)


@torch.no_grad()
def _frame_channels(model: GaitModel) -> int:
    """Return the channels of a model that has a feature map for each frame, and else 0."""
    clip = next(model.parameters()).new_zeros(1, 8, *model.frame_shape)
    features: Any = model.eval().forward_features(clip)
    is_map = isinstance(features, Tensor) and features.ndim == 5
    return features.shape[-1] if is_map and features.shape[1] == 8 else 0
