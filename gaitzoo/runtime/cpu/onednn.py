"""Convolutions and matrix products by oneDNN, with weights packed once and activations fused.

torch sends plain matrix products to MKL, which on AMD's AVX-512 processors runs at half the rate.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

_ACTIVATIONS = {None: ("none", []), "relu": ("relu", []), "leaky_relu": ("leaky_relu", [0.01])}


@cache
def available() -> bool:
    """Say whether these kernels can run here, and get the allocator ready for them."""
    # glibc returns large freed blocks to the system, so every new tensor would fault its pages in
    # again. Freeing one block of nearly its limit makes it keep all smaller ones.
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in (
        "AVX2",
        "AVX512",
    )


def beats_mkl() -> bool:
    """Say whether to use ``Linear``. On AVX2, MKL is as fast and needs no packed weights."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


class Convolution:
    """A 2-D or 3-D convolution of channels-last images ``[N, ..., C]``, then an activation."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int] = (1, 1),
        padding: Sequence[int] = (0, 0),
        *,
        groups: int = 1,
        activation: str | None = None,
    ) -> None:
        self.weight = weight.movedim(1, -1).contiguous().movedim(-1, 1)
        self.bias, self.activation = bias, _ACTIVATIONS[activation]
        self.packed: tuple[torch.Size, Tensor] | None = None
        self.geometry = (list(padding), list(stride), [1] * len(stride), groups)

    def __call__(self, images: Tensor) -> Tensor:
        x = images.contiguous().movedim(-1, 1)
        if self.packed is None:
            pack = torch.ops.mkldnn._reorder_convolution_weight
            self.packed = x.shape, pack(self.weight, *self.geometry, list(x.shape))
        # Another size may need another layout, and repacking is 200 times as slow as packing.
        weight = self.packed[1] if self.packed[0] == x.shape else self.weight
        y = torch.ops.mkldnn._convolution_pointwise.default(
            x, weight, self.bias, *self.geometry, *self.activation, ""
        )
        return y.movedim(1, -1)


class Linear(Convolution):
    """``[..., in]`` -> ``[..., out]``. Each of ``groups`` runs of channels has its own matrix."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *, groups: int = 1) -> None:
        super().__init__(weight[:, :, None, None], bias, groups=groups)

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x.reshape(1, 1, -1, x.shape[-1])).reshape(*x.shape[:-1], -1)
