"""Rendered clips, and the truth that a model is to read from them."""

import numpy as np
import torch
from torch import Tensor

from gaitzoo import distributed
from gaitzoo.synth.crowd import PAIRS, WALKS, Crowd
from gaitzoo.training.batches import Batch, Batches
from gaitzoo.training.pretraining.recipe import PretrainingRecipe

TRAITS, POSE = 64, 34
_STRANGERS = 1024
#: About the spread of a stride's log seconds, and of a joint's place in body heights.
_CADENCE_SPREAD, _JOINT_SPREAD = 0.1, 0.03


class CrowdBatches(Batches):
    """Some people with some walks each. A label is a row of the extra ``traits``.

    The extras are ``traits`` ``[N, TRAITS]``, of all ranks' people and then of strangers, and
    ``poses`` ``[B, T, POSE]``.
    """

    def __init__(self, crowd: Crowd, recipe: PretrainingRecipe, seed: int) -> None:
        self.crowd, self.recipe, self.seed = crowd, recipe, seed
        self.own = range(distributed.rank(), recipe.people, distributed.world_size())
        self.traits = _whitened(torch.from_numpy(crowd.traits(recipe.crowd)))
        some = [crowd[person] for person in range(min(recipe.crowd, 200))]
        joints, views = (
            np.concatenate([each[key] for each in some]) for key in ("joints", "views")
        )
        self.mean_pose = _poses(joints, views).mean((0, 1))

    def __getitem__(self, step: int) -> Batch:
        recipe, random = self.recipe, np.random.default_rng([self.seed, step])
        drawn = min(recipe.people + _STRANGERS, recipe.crowd)
        people = random.choice(recipe.crowd, drawn, replace=False).tolist()
        rows = []
        for label in self.own:
            person = self.crowd[people[label]]
            random = np.random.default_rng([self.seed, step, label])
            for walk in random.choice(WALKS, recipe.clips, replace=False).tolist():
                rows.append((*self._glimpse(person, walk, random), label))
        clips, joints, views, labels = map(np.array, zip(*rows, strict=True))
        extras = {"traits": self.traits[people], "poses": _poses(joints, views) - self.mean_pose}
        return Batch(step, torch.from_numpy(clips), None, torch.from_numpy(labels), extras)

    def _glimpse(
        self, person: np.void, walk: int, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return some pairs of a walk's frames, perhaps mirrored, with their joints and view."""
        firsts = 2 * np.sort(random.choice(PAIRS, self.recipe.frames // 2, replace=False))
        frames = (firsts[:, None] + [0, 1]).ravel()
        clip, joints = person["clips"][walk, frames], person["joints"][walk, frames]
        shift, view = random.choice([-1, 0, 0, 0, 1]), person["views"][walk]
        if random.random() < self.recipe.flip:
            # Alignment centres a walker on the column to the right of the middle.
            clip, shift = clip[..., ::-1], shift + 1
            joints, view = joints * [-1, 1, 1], view * [-1, 1, 1]
        return np.roll(clip, shift, 2), joints, view


def _whitened(traits: Tensor) -> Tensor:
    """``[N, D]`` -> ``[N, TRAITS]``: the cadence, and then the shape's principal components."""
    shape, cadence = (traits - traits.mean(0)).split(traits.shape[1] - 1, 1)
    variances, axes = torch.linalg.eigh(torch.cov(shape.T).double())
    axes *= axes.sum(0).sign()  # An eigenvector's sign is arbitrary, and a resumed run needs it.
    spreads = variances.clamp(min=1e-6 * variances[-1]).sqrt()
    projection = (axes / spreads).flip(1)[:, : TRAITS - 1].float()
    return torch.cat([cadence / _CADENCE_SPREAD, shape @ projection], 1)


def _poses(joints: np.ndarray, views: np.ndarray) -> Tensor:
    """Joints and camera, less what an outline cannot show: left from right, front from back."""
    trunk, left, right = torch.from_numpy(joints[..., :2]).float().chunk(3, 2)
    places = torch.cat([trunk, (left + right) / 2, (left - right).abs()], 2).flatten(2)
    across, up, along = torch.from_numpy(views).float().unbind(1)
    camera = torch.stack([3 * across, 6 * across.abs(), 12 * up, 6 * along.abs()], 1)
    return torch.cat([places / _JOINT_SPREAD, camera[:, None].expand(-1, joints.shape[1], -1)], 2)
