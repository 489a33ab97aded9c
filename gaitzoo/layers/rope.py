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
        exponents = torch.arange(self.pairs, device=x.device, dtype=precise) / self.pairs
        angles = window_coordinates(self.window, x.device)[..., None] / self.base**exponents
        angles = angles.flatten(1)[:, None]
        pairs = x.to(precise).unflatten(-1, (-1, 2))
        if torch.compiler.is_compiling():  # Compilers and ONNX have no complex numbers.
            (real, imaginary), cos, sin = pairs.unbind(-1), angles.cos(), angles.sin()
            turned = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
        else:
            turns = torch.polar(torch.ones_like(angles), angles).repeat(1, x.shape[-2], 1)
            turned = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * turns)
        return turned.flatten(-2).to(x.dtype)
