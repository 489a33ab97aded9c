"""Choosing the fastest kernel for a convolution."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitzoo.runtime.cpu import onednn
from gaitzoo.runtime.cpu.winograd import Winograd, WinogradInTime
from gaitzoo.runtime.cpu.winograd_transforms import TILE

#: The fewest channels that repay the transforms, by the axes along which the kernel is 3 long.
_WINOGRAD_FROM: dict[tuple[int, ...], int] = {(1, 3, 3): 64, (3, 1, 1): 128, (3, 3, 3): 32}


class Kernel:
    """``kernel(x, valid)`` convolves ``[B, T, H, W, C]``; if ``valid``, with no padding in time.

    It applies ``activation`` too, by fusing it where it can.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        activation: str | None,
    ) -> None:
        self.weight, self.bias, self.activation = weight, bias, activation
        self.stride, self.padding = tuple(stride), tuple(padding)
        self._chosen: dict[bool, Callable[[Tensor, bool], Tensor]] = {}

    def __call__(self, x: Tensor, valid: bool) -> Tensor:
        thin = x.shape[2] < TILE  # Tiles would be half empty.
        if thin not in self._chosen:
            self._chosen[thin] = (not thin and self._winograd()) or self._direct()
        return self._chosen[thin](x, valid)

    def _winograd(self) -> Callable[[Tensor, bool], Tensor] | None:
        shape, narrowest = tuple(self.weight.shape[2:]), min(self.weight.shape[:2])
        centred = self.padding == tuple(size // 2 for size in shape) and self.stride[0] == 1
        if not centred or narrowest < _WINOGRAD_FROM.get(shape, torch.inf):
            return None
        unit_stride = self.stride == (1, 1, 1)

        def spatial(weight: Tensor) -> Callable[[Tensor], Tensor]:
            if unit_stride:
                return Winograd(weight[:, :, None], None)
            return onednn.Convolution(weight, None, self.stride[1:], (1, 1))

        if shape == (3, 3, 3):
            convolve: Winograd = WinogradInTime(self.weight, self.bias, spatial)
        elif unit_stride:
            convolve = Winograd(self.weight, self.bias)
        else:
            return None

        def run(x: Tensor, valid: bool) -> Tensor:
            if shape[0] == 1 or len(x) == 1:
                y = convolve(x.flatten(0, 1), valid).unflatten(0, (len(x), -1))
            else:
                y = torch.stack([convolve(clip, valid) for clip in x])
            return getattr(F, self.activation)(y, inplace=True) if self.activation else y

        return run

    def _direct(self) -> Callable[[Tensor, bool], Tensor]:
        def layer(weight: Tensor, axes: slice, padding: tuple[int, ...]) -> onednn.Convolution:
            return onednn.Convolution(
                weight, self.bias, self.stride[axes], padding[axes], activation=self.activation
            )

        if self.weight.shape[2] == self.stride[0] == 1 and not self.padding[0]:
            planar = layer(self.weight[:, :, 0], slice(1, 3), self.padding)
            return lambda x, _: planar(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        padded, unpadded = (
            layer(self.weight, slice(3), (time, *self.padding[1:])) for time in (self.padding[0], 0)
        )
        return lambda x, valid: (unpadded if valid else padded)(x)
