"""GaT's long-range mixer."""

from collections.abc import Iterator

import torch
from einops import einsum
from torch import Tensor, nn

from gaitzoo.layers.attention import INITIAL_TEMPERATURE, head_width, with_norm
from gaitzoo.layers.head import PartLinear
from gaitzoo.layers.padding import fill_padding
from gaitzoo.layers.pooling import ClipPool, PartPool


class LongRangeMixer(ClipPool):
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
        self.class_tokens = nn.Parameter(nn.init.normal_(tokens, std=0.02))
        self.temperature = nn.Parameter(torch.full((heads,), INITIAL_TEMPERATURE))
        self.key = PartLinear(parts, dim, dim)
        self.value = PartLinear(parts, dim, dim)
        self.projection = PartLinear(parts, dim, dim)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, P, C]``."""
        return self._project(self._attend(x, mask)[0])

    def over_pieces(self, pieces: Iterator[Tensor]) -> Tensor:
        # A softmax over the clip is the mean of the pieces' softmaxes, weighted by their sums.
        mixed, log_sum = self._attend(next(pieces))
        for piece in pieces:
            more, more_log_sum = self._attend(piece)
            mixed = mixed.lerp(more, (more_log_sum - log_sum).sigmoid().to(mixed.dtype))
            log_sum = log_sum.logaddexp(more_log_sum)
        return self._project(mixed)

    def _attend(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the mixed values ``[B, tokens, P, heads, width]`` and each softmax's log sum."""
        parts = self.parts(x)
        k, v = (layer(parts).unflatten(-1, (self.heads, -1)) for layer in (self.key, self.value))
        q = with_norm(self.class_tokens, self.temperature[:, None])
        logits = einsum(q, with_norm(k, 1.0), "n p h d, b t p h d -> b t n p h")
        logits = fill_padding(logits, mask, -torch.inf)
        mixed = einsum(logits.softmax(1).to(v.dtype), v, "b t n p h, b t p h d -> b n p h d")
        return mixed, logits.logsumexp(1)[..., None]

    def _project(self, mixed: Tensor) -> Tensor:
        return self.projection(mixed.flatten(-2)).amax(1)
