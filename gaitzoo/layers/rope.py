"""Rotary positions in a 3-D window."""

import torch
from torch import Tensor, nn

from gaitzoo.layers.conv import Triple
from gaitzoo.layers.windows import window_coordinates


class RoPE3D(nn.Module):
    """Rotate pairs of neighbouring channels by a token's time, row and column.

    Each axis turns a third of the channels, at frequencies that fall from 1 towards ``1 / base``
    radians a token. Products of rotated vectors then depend on relative position only.
    """

    def __init__(self, head_dim: int, *, window: Triple = (4, 4, 4), base: float = 100.0) -> None:
        super().__init__()
        if head_dim % 6:
            raise ValueError(f"RoPE3D needs a head width divisible by 6, got {head_dim}")
        self.window, self.base, self.pairs = window, base, head_dim // 6

    def forward(self, x: Tensor) -> Tensor:
        """``[..., tokens, heads, head_dim]`` -> the same, for a window's tokens in row order."""
        precise = torch.promote_types(x.dtype, torch.float32)
        angles = self.angles(precise, x.device)
        (real, imaginary), cos, sin = (
            x.unflatten(-1, (-1, 2)).unbind(-1),
            angles.cos(),
            angles.sin(),
        )
        turned = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
        return turned.flatten(-2).to(x.dtype)

    def angles(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Return each pair's turn in radians: ``[tokens, 1, head_dim / 2]``."""
        exponents = torch.arange(self.pairs, device=device, dtype=dtype) / self.pairs
        angles = window_coordinates(self.window, device)[..., None] / self.base**exponents
        return angles.flatten(1)[:, None]

    def extra_repr(self) -> str:
        return f"{6 * self.pairs}, {self.window}, base={self.base}"
