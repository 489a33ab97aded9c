"""Faster stand-ins for modules in evaluation mode. Each starts as a copy of its original."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo import layers
from gaitzoo.layers.conv import convolve
from gaitzoo.layers.padding import fill_padding, stride_mask
from gaitzoo.layers.per_frame import from_images, to_images
from gaitzoo.layers.stack import call
from gaitzoo.runtime.cpu import onednn
from gaitzoo.runtime.cpu.convolution import Kernel
from gaitzoo.runtime.known import BATCH_NORMS

#: Values that a step holds at once on a CPU, so that its temporary tensors stay in the cache.
CACHED_VALUES = 2**19


@dataclass(frozen=True)
class Target:
    """Where twins will run.

    Attributes:
        dtype: of convolutions and linear layers.
        exporting: they will be traced, so they may use only ordinary operations.
    """

    device: torch.device
    dtype: torch.dtype
    exporting: bool = False

    @property
    def has_kernels(self) -> bool:
        """Say whether the kernels in ``cpu/`` apply."""
        plain_cpu = self.device.type == "cpu" and self.dtype == torch.float32
        return plain_cpu and not self.exporting and onednn.available()


class FoldedConv(layers.Conv):
    """A ``Conv`` with BatchNorm folded into its weights."""

    def prepare(self, target: Target) -> None:
        weight, bias = self.weight.detach(), None if self.bias is None else self.bias.detach()
        self.group: nn.Module | None = None
        if batch := _foldable(self.norm):
            scale = batch.weight * (batch.running_var + batch.eps).rsqrt()
            shift = batch.bias - batch.running_mean * scale
            if grouped := len(weight) - len(scale):  # GroupBatchNorm's first half stays as it is.
                self.group = self.norm.group  # type: ignore[union-attr, assignment]
                scale, shift = F.pad(scale, (grouped, 0), value=1), F.pad(shift, (grouped, 0))
            weight = weight * scale.view(-1, 1, 1, 1, 1)
            bias, self.norm = shift if bias is None else bias * scale + shift, None
        if target.device.type == "cuda":
            weight = weight.contiguous(memory_format=torch.channels_last_3d)
        self.folded = weight.to(target.dtype), None if bias is None else bias.to(target.dtype)
        self.kernels: dict[bool, Kernel] | None = {} if target.has_kernels else None

    def forward(
        self, x: Tensor, mask: Tensor | None = None, shortcut: Tensor | None = None
    ) -> Tensor:
        x = fill_padding(x, mask) if self.padding[0] else x
        return self.run(x, mask, None if shortcut is None else lambda _: shortcut, valid=False)

    def run(
        self,
        x: Tensor,
        mask: Tensor | None,
        shortcut: Callable[[int], Tensor] | None,
        *,
        valid: bool,
    ) -> Tensor:
        """``forward``, perhaps with no padding in time. ``shortcut`` is told how many frames."""
        bare = shortcut is None and self.norm is None and self.group is None
        fused = bare and self.kernels is not None and self.activation in ("relu", "leaky_relu")
        y = self._convolve(x, valid, fused)
        if self.group is not None:
            y = self._normalise_groups(y)
        if self.norm is not None:
            y = call(self.norm, y, stride_mask(mask, self.temporal_stride))
        if shortcut is not None:
            y = y.add_(shortcut(y.shape[1]))
        if fused or self.activation is None:
            return y
        return y.relu_() if self.activation == "relu" else getattr(F, self.activation)(y)

    def _convolve(self, x: Tensor, valid: bool, fused: bool) -> Tensor:
        if self.kernels is None:
            padding = (0 if valid else self.padding[0], *self.padding[1:])
            return convolve(x.to(self.folded[0].dtype), *self.folded, self.stride, padding)
        if fused not in self.kernels:
            activation = self.activation if fused else None
            self.kernels[fused] = Kernel(*self.folded, self.stride, self.padding, activation)
        return self.kernels[fused](x, valid)

    def _normalise_groups(self, y: Tensor) -> Tensor:
        assert self.group is not None
        half = y.shape[-1] // 2
        if self.kernels is None:
            first = from_images(self.group(to_images(y[..., :half].contiguous())), y)
            return torch.cat([first.to(y.dtype), y[..., half:]], -1)
        for some in y[..., :half].split(max(2 * CACHED_VALUES // y[:, 0].numel(), 1), 1):
            some.copy_(from_images(self.group(to_images(some.contiguous())), some))
        return y


def _foldable(norm: Any) -> Any:
    """Return the BatchNorm inside a block's norm, if its running statistics are all there is."""
    if type(norm) not in (layers.BatchNorm, layers.GroupBatchNorm):
        return None
    fixed = type(norm.batch) in BATCH_NORMS and norm.batch.running_var is not None
    return norm.batch if fixed and norm.batch.affine else None


class FastLinear(nn.Linear):
    """A linear layer whose weights are packed, or cast, once."""

    def prepare(self, target: Target) -> None:
        self.cast = [
            None if tensor is None else tensor.detach().to(target.dtype)
            for tensor in (self.weight, self.bias)
        ]
        wide = target.has_kernels and onednn.beats_mkl()
        self.packed = onednn.Linear(*self.cast) if wide else None

    def forward(self, x: Tensor) -> Tensor:
        if self.packed is not None and x.numel() * self.out_features > 2**22:  # MKL starts sooner.
            return self.packed(x)
        return F.linear(x.to(self.cast[0].dtype), *self.cast)


class SummedGroupNorm(nn.GroupNorm):
    """For export: ONNX Runtime's own sums a frame in one run, and loses two digits on masks."""

    def prepare(self, target: Target) -> None:
        pass

    def forward(self, images: Tensor) -> Tensor:
        def mean(values: Tensor) -> Tensor:
            groups = values.mean(1, True).mean(2, True).unflatten(-1, (self.num_groups, -1))
            return groups.mean(-1, True).expand_as(groups).flatten(-2)

        x = images.movedim(1, -1)
        x = x - mean(x)
        return (x * (self.weight * (mean(x * x) + self.eps).rsqrt()) + self.bias).movedim(-1, 1)


class ChunkedMixer(layers.GlobalLocalMixer):
    """GLGait's mixer on a few pixels at a time, since they do not interact."""

    def prepare(self, target: Target) -> None:
        pass

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        pixels, mix = x.flatten(2, 3)[:, :, :, None], super().forward
        chunks = pixels.chunk(max(x.numel() // CACHED_VALUES, 1), 2)
        return torch.cat([mix(some.contiguous(), mask) for some in chunks], 2).view(x.shape)
