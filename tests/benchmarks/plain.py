"""The committed baseline: the same models and jobs, written the way most people would write them.

A peer is a function ``peer(job, *args)`` that returns None for whatever it does not have:

- ``peer("model", name, checkpoint)``: a module from float clips ``[B, T, 64, 64]`` to embeddings
  ``[B, P, D]``, with a ``classify`` method. It loads ``checkpoint`` if that exists, and otherwise
  writes its weights there, in a form that ``create_model(checkpoint_path=...)`` opens.
- ``peer("prepare")``: a function ``(source, out)`` that aligns a tree on one core.
- ``peer("score")``: a function ``(probes, gallery, probe_ids, gallery_ids)`` that returns the mAP.
"""

import itertools

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange

import gaitzoo
from gaitzoo import layers
from tests.benchmarks.inputs import model_options


def peer(job, *args):
    return {"model": load, "prepare": lambda: prepare, "score": lambda: score}[job](*args)


def load(name, checkpoint):
    if not checkpoint.exists():
        torch.save(gaitzoo.create_model(name, **model_options(name)).state_dict(), checkpoint)
    return plainly(gaitzoo.create_model(name, checkpoint_path=checkpoint, **model_options(name)))


def plainly(model):
    """Swap a model's convolutions and cosine attention for the plain ones below."""
    plain = {layers.Conv: PlainConv, layers.CosineWindowAttention: PlainAttention}
    for module in model.modules():
        module.__class__ = plain.get(type(module), type(module))
    return model


class PlainConv(layers.Conv):
    """Conv3d, then the norm, on tensors whose memory is laid out [B, C, T, H, W]."""

    def forward(self, x, mask=None, shortcut=None):
        x = F.conv3d(
            x.movedim(-1, 1).contiguous(), self.weight, self.bias, self.stride, self.padding
        )
        if isinstance(self.norm, layers.GroupBatchNorm):
            first, second = x.chunk(2, 1)
            first = self.norm.group(rearrange(first, "b c t h w -> (b t) c h w"))
            first = rearrange(first, "(b t) c h w -> b c t h w", b=len(x))
            x = torch.cat([first, self.batch_norm(second)], 1)
        elif self.norm is not None:
            x = self.batch_norm(x)
        if shortcut is not None:
            x = x + shortcut.movedim(-1, 1)
        if self.activation:
            x = getattr(F, self.activation)(x, inplace=True)
        return x.movedim(1, -1)

    def batch_norm(self, x):
        norm = self.norm.batch
        return F.batch_norm(
            x, norm.running_mean, norm.running_var, norm.weight, norm.bias, self.training
        )


class PlainAttention(layers.CosineWindowAttention):
    """Pad, roll, mask and an explicit softmax."""

    def forward(self, x, mask=None):
        frames = x.shape[1]
        x = F.pad(x, (0, 0, 0, 0, 0, 0, 0, -frames % self.window[0]))
        regions = torch.zeros_like(x[..., :1])
        for number, (time, rows, columns) in enumerate(
            itertools.product(*([slice(shift), slice(shift, None)] for shift in self.shift))
        ):
            regions[:, time, rows, columns] = number
        regions[:, frames:] = -1
        back = [-shift for shift in self.shift]
        sizes = dict(zip("ijk", self.window, strict=True))
        grid, windows = "b (t i) (h j) (w k) c", "(b t h w) (i j k) c"
        tokens, regions = (
            rearrange(each.roll(back, (1, 2, 3)), f"{grid} -> {windows}", **sizes)
            for each in (x, regions)
        )
        q, k, v = rearrange(self.qkv(tokens), "n l (s h d) -> s n h l d", s=3, h=self.heads)
        q, k = self.rotate(F.normalize(q, dim=-1)), self.rotate(F.normalize(k, dim=-1))
        logits = q @ k.mT * self.temperature[:, None, None] + self.relative_bias()
        logits = logits.masked_fill((regions != regions.mT)[:, None], -torch.inf)
        mixed = self.projection(rearrange(logits.softmax(-1) @ v, "n h l d -> n l (h d)"))
        counts = {
            axis: x.shape[1 + index] // self.window[index] for index, axis in enumerate("thw")
        }
        mixed = rearrange(mixed, f"{windows} -> {grid}", **sizes, **counts)
        return mixed.roll(self.shift, (1, 2, 3))[:, :frames]

    def rotate(self, x):
        places = torch.cartesian_prod(*map(torch.arange, self.window)).to(x.device)
        speeds = self.rope.base ** -(
            torch.arange(self.rope.pairs, device=x.device) / self.rope.pairs
        )
        angles = (places[..., None] * speeds).flatten(1).repeat_interleave(2, 1)
        swapped = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
        return x * angles.cos() + swapped * angles.sin()


def prepare(source, out):
    for number, folder in enumerate(sorted({path.parent for path in source.rglob("*.png")})):
        frames = []
        for path in sorted(folder.glob("*.png")):
            mask = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
            if mask.sum() > 10_000:
                rows = np.flatnonzero(mask.sum(1))
                mask = mask[rows[0] : rows[-1] + 1]
                mask = cv2.resize(
                    mask, (int(64 * (mask.shape[1] / len(mask))), 64), interpolation=cv2.INTER_CUBIC
                )
                centre = np.argmax(mask.sum(0).cumsum() > mask.sum() / 2)
                frames.append(np.pad(mask, ((0, 0), (32, 32)))[:, centre : centre + 64])
        np.save(out / f"{number}.npy", frames)


def score(probes, gallery, probe_ids, gallery_ids):
    distances = torch.cdist(probes.transpose(0, 1), gallery.transpose(0, 1)).mean(0).numpy()
    precisions = []
    for row, person in zip(distances, probe_ids, strict=True):
        ranks = np.flatnonzero(gallery_ids[row.argsort()] == person) + 1
        precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return np.mean(precisions)
