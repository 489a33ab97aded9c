"""Attention, and self-attention within shifted 3-D windows."""

import torch
from torch import Tensor, nn

from gaitzoo.layers.conv import Triple
from gaitzoo.layers.padding import clip_lengths
from gaitzoo.layers.relative_bias import RelativePositionBias3D
from gaitzoo.layers.rope import RoPE3D
from gaitzoo.layers.stack import Block
from gaitzoo.layers.windows import Windows

INITIAL_TEMPERATURE = 64.0


def head_width(dim: int, heads: int) -> int:
    """Return the channels of one head."""
    if dim % heads:
        raise ValueError(f"{dim} channels do not divide among {heads} heads")
    return dim // heads


def with_norm(x: Tensor, norm: Tensor | float) -> Tensor:
    """Rescale the vectors along the last axis to the given length, in at least float32."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    return x * (norm / torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp(min=1e-12))


class DotProductAttention(nn.Module):
    """``softmax(scale q k^T + bias) v`` for each head."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Tensor:
        """Three of ``[..., tokens, heads, width]`` -> ``[..., tokens, heads * width]``.

        ``bias`` broadcasts over ``[..., heads, queries, keys]``, and is -inf to hide a key.
        """
        q, k, v = (each.transpose(-3, -2) for each in (q, k, v))
        logits = (scale * q) @ k.mT
        weights = (logits if bias is None else logits + bias).softmax(-1)
        return (weights.to(v.dtype) @ v).transpose(-3, -2).flatten(-2)


def hiding(visible: Tensor) -> Tensor:
    """Turn a boolean attention mask into a bias: 0 where it is true, and else -inf."""
    return torch.where(visible, 0.0, -torch.inf)


class WindowAttention(Block):
    """Scaled dot-product attention in 3-D windows, with a relative position bias.

    Shifted windows start half a window in. No token attends across an edge of the clip or to
    padding. ``out_dim`` widens the tokens in the qkv projection.
    """

    def __init__(
        self,
        dim: int,
        *,
        heads: int,
        out_dim: int | None = None,
        window: Triple = (4, 4, 4),
        shifted: bool = False,
        relative_bias: bool = True,
    ) -> None:
        super().__init__()
        self.dim, self.out_dim, self.window = dim, out_dim or dim, window
        self.heads, self.head_dim = heads, head_width(self.out_dim, heads)
        self.shift = (window[0] // 2, window[1] // 2, window[2] // 2) if shifted else (0, 0, 0)
        self.scale = self.head_dim**-0.5
        self.qkv = nn.Linear(dim, 3 * self.out_dim)
        self.relative_bias = RelativePositionBias3D(heads, window=window) if relative_bias else None
        self.attend = DotProductAttention()
        self.projection = nn.Linear(self.out_dim, self.out_dim)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, dim]`` -> ``[B, T, H, W, out_dim]``."""
        # Without padding, one clip's attention mask serves the whole batch.
        windows = self.partition(x, clip_lengths(x[:1], mask))
        q, k, v = self.qkv(windows.split(x)).unflatten(-1, (3, self.heads, -1)).unbind(-3)
        bias = hiding(windows.attention_mask())
        if self.relative_bias is not None:
            bias = bias + self.relative_bias()
        return self.projection(windows.merge(self.attend(*self.encode(q, k), v, bias, self.scale)))

    def partition(self, x: Tensor, lengths: Tensor) -> Windows:
        """Lay the windows over ``x``, whose clips have these lengths."""
        return Windows(x, self.window, self.shift, lengths)

    def encode(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """Prepare queries and keys ``[..., tokens, heads, head_dim]`` for their product."""
        return q, k


class CosineWindowAttention(WindowAttention):
    """GaT's equation 1: unit queries and keys, RoPE3D, a learnable temperature, and the bias."""

    def __init__(
        self,
        dim: int,
        *,
        heads: int,
        out_dim: int | None = None,
        window: Triple = (4, 4, 4),
        shifted: bool = False,
        relative_bias: bool = True,
        rope: bool = True,
    ) -> None:
        super().__init__(
            dim,
            heads=heads,
            out_dim=out_dim,
            window=window,
            shifted=shifted,
            relative_bias=relative_bias,
        )
        self.scale = 1.0
        self.temperature = nn.Parameter(torch.full((heads,), INITIAL_TEMPERATURE))
        self.rope = RoPE3D(self.head_dim, window=window) if rope else nn.Identity()

    def encode(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        return self.rope(with_norm(q, self.temperature[:, None])), self.rope(with_norm(k, 1.0))
