"""Learnable relative positions in a 3-D window."""

import math

import torch
from torch import Tensor, nn

from gaitzoo.layers.conv import Triple
from gaitzoo.layers.windows import window_coordinates


class RelativePositionBias3D(nn.Module):
    """One attention bias a head for each offset of query from key (GaT, equation 6)."""

    def __init__(self, heads: int, *, window: Triple = (4, 4, 4)) -> None:
        super().__init__()
        self.window = window
        offsets = math.prod(2 * size - 1 for size in window)
        self.table = nn.Parameter(nn.init.normal_(torch.empty(offsets, heads), std=0.02))

    def forward(self) -> Tensor:
        """Return ``[heads, tokens, tokens]``, queries first."""
        time, row, column = window_coordinates(self.window, self.table.device).unbind(1)
        _, height, width = self.window
        code = (time * (2 * height - 1) + row) * (2 * width - 1) + column
        index = code[:, None] - code + code[-1]
        return self.table.T.index_select(1, index.flatten()).unflatten(1, index.shape)
