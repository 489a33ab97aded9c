"""GLGait's block: attention along time for reach, then a temporal convolution for detail."""

import torch
from torch import Tensor, nn

from gaitzoo.layers.attention import DotProductAttention, hiding
from gaitzoo.layers.conv import Conv
from gaitzoo.layers.residual import ResidualBlock
from gaitzoo.layers.stack import Block


class ThirdsAttention(Block):
    """Self-attention along time, for each pixel and each contiguous third of a clip.

    Lengths must be multiples of 3. The heads' width does not follow ``dim``, as in the published
    weights.
    """

    def __init__(self, dim: int, *, heads: int = 4, head_dim: int = 64) -> None:
        super().__init__()
        self.heads, self.head_dim = heads, head_dim
        self.qkv = nn.Linear(dim, 3 * heads * head_dim, bias=False)
        self.attend = DotProductAttention()
        self.projection = nn.Linear(heads * head_dim, dim)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> the same."""
        batch, frames, height, width, channels = x.shape
        series, bias = x.permute(0, 2, 3, 1, 4).flatten(1, 2), None
        if mask is None:
            series = series.reshape(batch, -1, frames // 3, channels)
        else:  # Each clip has thirds of its own length; its padding falls outside all three.
            third = torch.arange(frames, device=x.device) // (mask.sum(1, keepdim=True) // 3)
            bias = hiding(third[:, None, None, :, None] == third[:, None, None, None, :])
        q, k, v = self.qkv(series).unflatten(-1, (self.heads, 3, self.head_dim)).unbind(-2)
        mixed = self.projection(self.attend(q, k, v, bias, self.head_dim**-0.5))
        return mixed.reshape(batch, height, width, frames, channels).permute(0, 3, 1, 2, 4)


class GlobalLocalMixer(Block):
    """The temporal module of GLGait, added to its input. Pixels do not interact."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.enter = Conv(dim, dim, kernel=(1, 1, 1))
        self.norm = nn.LayerNorm(dim)
        self.attention = ThirdsAttention(dim)
        self.temporal = Conv(dim, dim, kernel=(3, 1, 1))
        self.linear = nn.Linear(dim, dim)
        self.leave = Conv(dim, dim, kernel=(1, 1, 1))
        for layer in (self.attention.qkv, self.attention.projection, self.linear):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> the same."""
        y = self.enter(x, mask)
        y = y + self.attention(self.norm(y), mask)
        y = y + self.linear(self.temporal(y, mask))
        # The paper's ReLU around this sum changes nothing: both terms have been through one.
        return x + self.leave(y, mask)


class GL3DBlock(ResidualBlock):
    """A 2-D residual block with ``GlobalLocalMixer`` in its middle."""

    def __init__(self, in_channels: int, out_channels: int, *, stride: int = 1) -> None:
        super().__init__(in_channels, out_channels, stride=stride)
        self.mixer = GlobalLocalMixer(out_channels)

    def between(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return self.mixer(x, mask)
