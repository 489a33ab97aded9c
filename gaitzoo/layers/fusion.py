"""SilLang's three ways to join the language model's output to the visual parts (Table 2).

Each is called as ``fusion(visual, hidden, mask)`` with visual parts ``[B, P, C]``, hidden states
``[B, T, width]`` and an optional ``[B, T]`` mask, and returns ``[B, out_parts, out_channels]``.
"""

import torch
from torch import Tensor, nn

from gaitzoo.layers.attention import DotProductAttention, head_width, hiding
from gaitzoo.layers.language import text_embedding
from gaitzoo.layers.padding import clip_lengths
from gaitzoo.layers.window_block import mlp


class Adapter(nn.Module):
    """An MLP from a unit-length text embedding to one vector for each part."""

    def __init__(self, width: int, *, parts: int, channels: int) -> None:
        super().__init__()
        self.parts = parts
        self.mlp = mlp(width, width, parts * channels)

    def forward(self, text: Tensor) -> Tensor:
        """``[B, width]`` -> ``[B, P, channels]``."""
        # Back to unit variance, or the visual features would drown it at the start.
        return self.mlp(text * text.shape[-1] ** 0.5).unflatten(-1, (self.parts, -1))


class ChannelFusion(nn.Module):
    """Equation 8: every part gains ``text_channels`` adapted channels."""

    def __init__(self, width: int, *, parts: int, channels: int, text_channels: int = 256) -> None:
        super().__init__()
        self.out_parts, self.out_channels = parts, channels + text_channels
        self.adapter = Adapter(width, parts=parts, channels=text_channels)

    def forward(self, visual: Tensor, hidden: Tensor, mask: Tensor | None = None) -> Tensor:
        text = text_embedding(hidden, clip_lengths(hidden, mask))
        return torch.cat([visual, self.adapter(text)], -1)


class TokenFusion(nn.Module):
    """The adapted text embedding becomes one more part."""

    def __init__(self, width: int, *, parts: int, channels: int) -> None:
        super().__init__()
        self.out_parts, self.out_channels = parts + 1, channels
        self.adapter = Adapter(width, parts=1, channels=channels)

    def forward(self, visual: Tensor, hidden: Tensor, mask: Tensor | None = None) -> Tensor:
        text = text_embedding(hidden, clip_lengths(hidden, mask))
        return torch.cat([visual, self.adapter(text)], 1)


class AttentionFusion(nn.Module):
    """Every part adds what it finds by attending over the frames' hidden states."""

    def __init__(self, width: int, *, parts: int, channels: int, heads: int = 4) -> None:
        super().__init__()
        self.out_parts, self.out_channels = parts, channels
        self.head_shape = (heads, head_width(channels, heads))
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(channels, channels)
        self.key_value = nn.Linear(width, 2 * channels)
        self.attend = DotProductAttention()
        self.projection = nn.Linear(channels, channels)

    def forward(self, visual: Tensor, hidden: Tensor, mask: Tensor | None = None) -> Tensor:
        q = self.query(visual).unflatten(-1, self.head_shape)
        k, v = self.key_value(self.norm(hidden)).unflatten(-1, (2, *self.head_shape)).unbind(2)
        bias = None if mask is None else hiding(mask[:, None, None])
        return visual + self.projection(self.attend(q, k, v, bias, self.head_shape[1] ** -0.5))
