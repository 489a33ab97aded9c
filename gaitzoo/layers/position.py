"""Learnable absolute positions."""

import torch
from torch import Tensor, nn

from gaitzoo.layers.padding import clip_lengths
from gaitzoo.layers.stack import Block


class Global2D(Block):
    """Add one table ``[H, W, C]`` to every frame (GaT, equation 4)."""

    def __init__(self, dim: int, *, grid: tuple[int, int] = (16, 12)) -> None:
        super().__init__()
        self.table = nn.Parameter(nn.init.normal_(torch.empty(*grid, dim), std=0.02))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> the same."""
        return x + self.table


class Global3D(Block):
    """Add a table ``[frames, H, W, C]``, stretched linearly over each clip's own length."""

    def __init__(self, dim: int, *, grid: tuple[int, int] = (16, 12), frames: int = 30) -> None:
        super().__init__()
        self.table = nn.Parameter(nn.init.normal_(torch.empty(frames, *grid, dim), std=0.02))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> the same."""
        rows = torch.arange(self.table.shape[0], device=x.device)
        spacing = rows[-1] / (clip_lengths(x, mask) - 1).clamp(min=1)
        position = torch.arange(x.shape[1], device=x.device) * spacing[:, None]
        shares = (1 - (position[..., None] - rows).abs()).relu()
        return x + torch.einsum("btf,fhwc->bthwc", shares.to(self.table.dtype), self.table)
