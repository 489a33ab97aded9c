"""Normalisation whose statistics never include padding."""

import torch
from torch import Tensor, nn

from gaitzoo.layers.cpu.chunks import in_chunks
from gaitzoo.layers.stack import Block, Reach, from_images, to_images


class BatchNorm(Block):
    """BatchNorm over the real frames of a batch of clips."""

    reach = Reach()

    def __init__(self, channels: int) -> None:
        super().__init__()
        # Held, not inherited from: converting to SyncBatchNorm replaces subclasses whole.
        self.batch = nn.BatchNorm2d(channels)
        nn.init.normal_(self.batch.weight, 1.0, 0.02)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> the same."""
        if mask is None or not self.batch.training:
            return from_images(self.batch(to_images(x)), like=x)
        real = self.batch(x[mask].movedim(-1, 1)).movedim(1, -1)
        return real.new_zeros(x.shape).index_put((mask,), real)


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
        if self.batch.training:
            return self._normalise(x, mask)
        return in_chunks(self._normalise, x, axis=1)

    def _normalise(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        first, second = (half.contiguous() for half in x.chunk(2, -1))
        second = super().forward(second, mask)
        return torch.cat([self._by_groups(first).to(second.dtype), second], -1)

    def _by_groups(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():
            return from_images(self.group(to_images(x)), like=x)

        # ONNX Runtime's own sums a whole frame in one run, and loses two digits on silhouettes.
        def mean(values: Tensor) -> Tensor:
            groups = values.mean(2, True).mean(3, True).unflatten(-1, (self.group.num_groups, -1))
            return groups.mean(-1, True).expand_as(groups).flatten(-2)

        x = x - mean(x)
        return x * (self.group.weight * (mean(x * x) + self.group.eps).rsqrt()) + self.group.bias
