"""Self-attention within shifted 3-D windows."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo.layers.conv import Triple
from gaitzoo.layers.cpu.chunks import in_chunks
from gaitzoo.layers.padding import clip_lengths
from gaitzoo.layers.relative_bias import RelativePositionBias3D
from gaitzoo.layers.rope import RoPE3D
from gaitzoo.layers.stack import Block, Reach
from gaitzoo.layers.windows import Windows

INITIAL_TEMPERATURE = 64.0


def head_width(dim: int, heads: int) -> int:
    """Return the channels of one head."""
    if dim % heads:
        raise ValueError(f"{dim} channels do not divide among {heads} heads")
    return dim // heads


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """Fused attention: three of ``[N, tokens, heads, width]`` -> ``[N, tokens, heads * width]``.

    ``bias`` broadcasts over ``[N, heads, tokens, tokens]``.
    """
    width = v.shape[-1]
    q, k, v = (each.to(v.dtype).transpose(1, 2) for each in (q, k, v))
    if v.is_cuda and width % 8:  # The fused kernels need widths in multiples of 8.
        q, k, v = (F.pad(each, (0, -width % 8)) for each in (q, k, v))
    mixed = F.scaled_dot_product_attention(q, k, v, bias, scale=scale)
    return mixed[..., :width].transpose(1, 2).flatten(2)


class WindowAttention(Block):
    """Scaled dot-product attention in 3-D windows, with a relative position bias.

    Shifted windows start half a window in. No token attends across an edge of the clip or to
    padding. ``out_dim`` widens the tokens in the qkv projection.
    """

    reach: Reach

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
        self.reach = Reach(period=window[0], phase=self.shift[0])
        self.qkv = nn.Linear(dim, 3 * self.out_dim)
        self.relative_bias = RelativePositionBias3D(heads, window=window) if relative_bias else None
        self.projection = nn.Linear(self.out_dim, self.out_dim)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, dim]`` -> ``[B, T, H, W, out_dim]``."""
        windows, tokens = self.partition(x, clip_lengths(x, mask))
        bias = None if self.relative_bias is None else self.relative_bias()

        def mix(tokens: Tensor, penalty: Tensor) -> Tensor:
            q, k, v = self.qkv(tokens).unflatten(-1, (3, self.heads, self.head_dim)).unbind(2)
            penalty = penalty.to(v.dtype)
            if bias is not None:
                penalty = penalty + bias.to(v.dtype)
            return attend(*self.encode(q, k), v, penalty, self.scale)

        return self.projection(windows.merge(in_chunks(mix, tokens, windows.penalty())))

    def partition(self, x: Tensor, lengths: Tensor) -> tuple[Windows, Tensor]:
        """Return the windows of ``x`` and their tokens ``[windows, tokens, dim]``."""
        windows = Windows(x, self.window, self.shift, lengths)
        return windows, windows.split(x)

    def encode(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """Prepare queries and keys ``[windows, tokens, heads, head_dim]`` for their product."""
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


def with_norm(x: Tensor, norm: Tensor | float) -> Tensor:
    """Rescale the vectors along the last axis to the given length, in at least float32."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    return x * (norm / torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp(min=1e-12))
