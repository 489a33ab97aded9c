"""The transformer block around window attention."""

import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo.layers.attention import CosineWindowAttention, WindowAttention
from gaitzoo.layers.conv import Triple
from gaitzoo.layers.stack import Block


def mlp(in_features: int, hidden: int, out_features: int) -> nn.Sequential:
    """Linear, GELU, linear. Not timm's, since importing timm adds seconds to a cold start."""
    return nn.Sequential(nn.Linear(in_features, hidden), nn.GELU(), nn.Linear(hidden, out_features))


class WindowBlock(Block):
    """Pre-norm attention and MLP, each added to a shortcut, with stochastic depth.

    Where the attention widens the tokens, the first shortcut is a linear layer.
    """

    def __init__(
        self, attention: WindowAttention, *, mlp_ratio: float = 4.0, drop_path: float = 0.0
    ) -> None:
        super().__init__()
        dim, out_dim = attention.dim, attention.out_dim
        self.drop_path = drop_path
        self.norm1 = nn.LayerNorm(dim)
        self.attention = attention
        self.shortcut = nn.Identity() if dim == out_dim else nn.Linear(dim, out_dim, bias=False)
        self.norm2 = nn.LayerNorm(out_dim)
        self.mlp = mlp(out_dim, round(out_dim * mlp_ratio), out_dim)
        for layer in self.modules():
            if isinstance(layer, nn.Linear) and layer is not self.shortcut:
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, dim]`` -> ``[B, T, H, W, out_dim]``."""
        x = self.shortcut(x) + self._drop(self.attention(self.norm1(x), mask))
        return x + self._drop(self.mlp(self.norm2(x)))

    def _drop(self, branch: Tensor) -> Tensor:
        if not self.training or not self.drop_path:
            return branch
        return branch * F.dropout(branch.new_ones(branch.shape[0], 1, 1, 1, 1), self.drop_path)


class CosineWindowBlock(WindowBlock):
    """GaT's short-range mixer. ``out_dim=2 * dim`` with twice the heads is the widening block."""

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
        mlp_ratio: float = 2.0,
        drop_path: float = 0.0,
    ) -> None:
        attention = CosineWindowAttention(
            dim,
            heads=heads,
            out_dim=out_dim,
            window=window,
            shifted=shifted,
            relative_bias=relative_bias,
            rope=rope,
        )
        super().__init__(attention, mlp_ratio=mlp_ratio, drop_path=drop_path)
