"""GaT's long-range mixer."""

import torch
from einops import einsum
from torch import Tensor, nn

from gaitzoo.layers.attention import INITIAL_TEMPERATURE, head_width, with_norm
from gaitzoo.layers.head import PartLinear
from gaitzoo.layers.padding import fill_padding
from gaitzoo.layers.pooling import PartPool


class LongRangeMixer(nn.Module):
    """Each part's class tokens attend over the whole clip; their maximum stands for the part.

    These are equations 2 and 3. The tokens are the queries, unprojected, and every part has its
    own key, value and output projections.
    """

    def __init__(
        self, dim: int, *, parts: int = 16, heads: int = 16, class_tokens: int = 16
    ) -> None:
        super().__init__()
        self.heads = heads
        self.parts = PartPool(parts)
        tokens = torch.empty(class_tokens, parts, heads, head_width(dim, heads))
        self.class_tokens = nn.Parameter(nn.init.normal_(tokens))
        self.temperature = nn.Parameter(torch.full((heads,), INITIAL_TEMPERATURE))
        self.key = PartLinear(parts, dim, dim)
        self.value = PartLinear(parts, dim, dim)
        self.projection = PartLinear(parts, dim, dim)
        # Three of PartLinear's small starts in a row would leave embeddings far under any margin.
        for layer in (self.key, self.value, self.projection):
            nn.init.normal_(layer.weight, std=0.7 * dim**-0.5)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, P, C]``."""
        logits, values = self.logits_and_values(x)
        return self.project(self.mix(fill_padding(logits, mask, -torch.inf), values))

    def logits_and_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``[B, T, tokens, P, heads]`` and ``[B, T, P, heads, width]``."""
        parts = self.parts(x)
        k, v = (layer(parts).unflatten(-1, (self.heads, -1)) for layer in (self.key, self.value))
        q = with_norm(self.class_tokens, self.temperature[:, None])
        return einsum(q, with_norm(k, 1.0), "n p h d, b t p h d -> b t n p h"), v

    def mix(self, logits: Tensor, values: Tensor) -> Tensor:
        """Average the values over time, for each class token: ``[B, tokens, P, heads, width]``."""
        weights = logits.softmax(1).to(values.dtype)
        return einsum(weights, values, "b t n p h, b t p h d -> b n p h d")

    def project(self, mixed: Tensor) -> Tensor:
        """The class tokens' mixtures -> ``[B, P, C]``."""
        return self.projection(mixed.flatten(-2)).amax(1)
