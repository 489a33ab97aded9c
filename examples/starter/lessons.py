"""Rendered clips, and the truth that a model is to read from them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaitzoo.data import Augment, GaitDataset, Omissions

_ERASE = Augment(perspective=0, flip=0, rotate=0, erase=0.1, width=48)
#: About the spread of a stride's log seconds, and of a joint's place in body heights.
_CADENCE_SPREAD, _JOINT_SPREAD = 0.1, 0.03


class Batch(NamedTuple):
    """``clips`` ``[B, T, 64, 48]``, ``traits`` ``[B, D]`` and ``poses`` ``[B, T, 34]``."""

    clips: Tensor
    traits: Tensor
    poses: Tensor


class Lessons:
    """A folder from ``gaitzoo synth``, with its traits cut to ``components`` of unit spread."""

    def __init__(self, folder: str, components: int) -> None:
        self.dataset = GaitDataset(folder, split="train")
        truths = [dict(np.load(self.dataset.root / p / "truth.npz")) for p in self.dataset.people]
        self.joints, self.views, traits = (
            torch.from_numpy(np.concatenate([truth[key] for truth in truths]))
            for key in ("joints", "view", "traits")
        )
        self.traits = _whitened(traits, components)
        self.mean_pose = _poses(self.joints[:1000], self.views[:1000]).mean((0, 1))

    def batch(self, random: np.random.Generator, clips: int, frames: int) -> Batch:
        """Draw clips at any frame rate that fits: spaced frames teach more than neighbours do."""
        available = self.joints.shape[1]
        walks = random.integers(len(self.dataset), size=clips)
        gaps = random.integers(1, (available - 1) // (frames - 1) + 1, size=(clips, 1))
        times = random.integers(available - gaps * (frames - 1)) + gaps * np.arange(frames)
        read = [self.dataset.read(w, Omissions())[t] for w, t in zip(walks, times, strict=True)]
        masks = torch.from_numpy(np.stack(read)).roll(int(random.integers(-1, 2)), 3)
        masks = _ERASE(masks, random.integers(2**62, size=clips).tolist())
        joints, views = self.joints[walks[:, None], times], self.views[walks]
        masks[::2] = masks[::2].flip(3)
        joints[::2, ..., 0] *= -1
        views[::2, 0] *= -1
        return Batch(masks, self.traits[walks], _poses(joints, views) - self.mean_pose)


def _whitened(traits: Tensor, components: int) -> Tensor:
    """The cadence, and then the principal components of the shape."""
    shape, cadence = (traits - traits.mean(0)).split(traits.shape[1] - 1, 1)
    variances, axes = torch.linalg.eigh(torch.cov(shape.T).double())
    axes *= axes.sum(0).sign()  # An eigenvector's sign is arbitrary, and a resumed run needs it.
    projection = (axes / variances.abs().sqrt()).flip(1)[:, : components - 1].float()
    return torch.cat([cadence / _CADENCE_SPREAD, shape @ projection], 1)


def _poses(joints: Tensor, views: Tensor) -> Tensor:
    """Joints and camera, less what an outline cannot show: left from right, front from back."""
    trunk, left, right = joints[..., :2].chunk(3, 2)
    places = torch.cat([trunk, (left + right) / 2, (left - right).abs()], 2).flatten(2)
    across, up, along = views.unbind(1)
    camera = torch.stack([3 * across, 6 * across.abs(), 12 * up, 6 * along.abs()], 1)
    return torch.cat([places / _JOINT_SPREAD, camera[:, None].expand(-1, joints.shape[1], -1)], 2)
