"""From feature maps to one vector for each body part."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gaitzoo.layers.padding import fill_padding


class PartPool(nn.Module):
    """Mean plus max over horizontal strips. Several strip counts give their parts in order."""

    def __init__(self, bins: int | Sequence[int] = 16) -> None:
        super().__init__()
        self.bins = (bins,) if isinstance(bins, int) else tuple(bins)

    def forward(self, x: Tensor) -> Tensor:
        """``[..., H, W, C]`` -> ``[..., P, C]``."""
        strips = [x.flatten(-3, -2).unflatten(-2, (bins, -1)) for bins in self.bins]
        return torch.cat([strip.mean(-2) + strip.amax(-2) for strip in strips], -2)


class GeneralisedMeanPool(nn.Module):
    """GaitGL's pooling: the generalised mean of each strip, with one learnable exponent."""

    def __init__(self, exponent: float = 6.5, *, parts: int | None = None) -> None:
        super().__init__()
        self.parts = parts
        self.exponent = nn.Parameter(torch.full((1,), exponent))

    def forward(self, x: Tensor) -> Tensor:
        """``[..., H, W, C]`` -> ``[..., parts, C]``; by default each row is a part."""
        x = x.flatten(-3, -2).unflatten(-2, (self.parts or x.shape[-3], -1))
        powers = x.to(torch.promote_types(x.dtype, torch.float32)).clamp(min=1e-6) ** self.exponent
        # The floor only matters once powers underflow, where the root's gradient is infinite.
        return (powers.mean(-2).clamp(min=1e-37) ** (1 / self.exponent)).to(x.dtype)


class MaxOverTime(nn.Module):
    """The maximum over real frames, then ``parts``: ``[B, H, W, C]`` -> ``[B, P, C']``."""

    def __init__(self, parts: nn.Module) -> None:
        super().__init__()
        self.parts = parts

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, P, C']``."""
        return self.parts(fill_padding(x, mask, -torch.inf).amax(1))
