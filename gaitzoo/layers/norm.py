"""Normalisation whose statistics never include padding."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gaitzoo.layers.per_frame import from_images, to_images
from gaitzoo.layers.stack import Block


class BatchNorm(Block):
    """BatchNorm over the real frames of a batch of clips."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # Held, not inherited from: converting to SyncBatchNorm replaces subclasses whole.
        self.batch = nn.BatchNorm2d(channels)
        nn.init.normal_(self.batch.weight, 1.0, 0.02)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> the same."""
        if mask is None or not self.batch.training:
            return from_images(self.batch(to_images(x)), like=x)
        real = mask[:, :, None, None, None]
        mean, variance = self._statistics(x, real)
        scale = self.batch.weight * (variance + self.batch.eps).rsqrt()
        shift = self.batch.bias - mean * scale
        return torch.addcmul((shift * real).to(x.dtype), x, (scale * real).to(x.dtype))

    def _statistics(self, x: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Return each channel's mean and variance, and move the running ones towards them."""
        norm: Any = self.batch
        precise = torch.promote_types(x.dtype, torch.float32)
        sums = x.sum((2, 3), keepdim=True, dtype=precise)
        squares = torch.linalg.vector_norm(x, dim=(2, 3), keepdim=True, dtype=precise) ** 2
        by_frame = torch.stack([torch.full_like(sums, x.shape[2] * x.shape[3]), sums, squares])
        totals = (by_frame * real).sum((1, 2, 3, 4))
        if isinstance(norm, nn.SyncBatchNorm) and dist.is_initialized():
            from torch.distributed._functional_collectives import all_reduce

            group: Any = norm.process_group or dist.group.WORLD
            totals = all_reduce(totals, "sum", group)
        count, mean = totals[0], totals[1] / totals[0]
        variance = (totals[2] / count - mean**2).clamp(min=0)
        if norm.track_running_stats:
            with torch.no_grad():
                norm.num_batches_tracked += 1
                momentum = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
                norm.running_mean += momentum * (mean - norm.running_mean)
                norm.running_var += momentum * (variance * count / (count - 1) - norm.running_var)
        return mean, variance


class GroupBatchNorm(BatchNorm):
    """GaT's norm: GroupNorm of each frame on the first half of the channels, BatchNorm on the rest.

    ``groups=channels // 2`` makes it instance-batch norm.
    """

    def __init__(self, channels: int, *, groups: int = 8) -> None:
        if channels % (2 * groups):
            raise ValueError(f"half of {channels} channels does not divide into {groups} groups")
        super().__init__(channels // 2)
        self.group = nn.GroupNorm(groups, channels // 2)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> the same."""
        first, second = (half.contiguous() for half in x.chunk(2, -1))
        first, second = from_images(self.group(to_images(first)), x), super().forward(second, mask)
        return torch.cat([first.to(second.dtype), second], -1)
