"""GaitSet (Chao et al., AAAI 2019): a clip as an unordered set of frames."""

import torch
from einops import rearrange
from torch import Tensor, nn

from gaitzoo import layers
from gaitzoo.config import frozen
from gaitzoo.layers.strips import halve, leaky_conv
from gaitzoo.models.base import GaitModel, ModelConfig, Width
from gaitzoo.models.registry import register

_BINS = (16, 8, 4, 2, 1)


@frozen
class GaitSetConfig(ModelConfig):
    """The CASIA-B network; the larger datasets use ``width=64``."""

    width: Width = 32


class FramePath(layers.Stack):
    """Three stages whose outputs are all kept, side by side on the last one's 16x11 grid."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, 64, 44, 1]`` -> ``[B, T, 16, 11, (4 + 2 + 4) width]``."""
        first, *later = self.outputs(x, mask)
        return torch.cat(
            [rearrange(first, "b t (h i) (w j) c -> b t h w (i j c)", i=2, j=2), *later], -1
        )


class SetPath(nn.Module):
    """Refine the stages' maxima over time with weights of its own, and pool both paths."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sizes = [4 * width, 2 * width, 4 * width]
        self.second, self.third = _later_stages(width)
        self.parts = layers.PartPool(_BINS)

    def forward(self, maxima: Tensor) -> Tensor:
        """``[B, 16, 11, 10 width]`` -> ``[B, 62, 4 width]``."""
        first, second, third = maxima[:, None].split(self.sizes, -1)
        first = rearrange(first, "b t h w (i j c) -> b t (h i) (w j) c", i=2, j=2)
        refined = self.third(self.second(first) + second) + third
        return torch.cat([self.parts(third[:, 0]), self.parts(refined[:, 0])], 1)


class GaitSet(GaitModel):
    """No normalisation and, as published, no classifier: it trains on triplets alone."""

    def __init__(self, config: GaitSetConfig) -> None:
        super().__init__(config)
        width = config.width
        first = layers.Stack(
            leaky_conv(config.in_chans, width, (1, 5, 5)), leaky_conv(width, width), halve()
        )
        self.stages = FramePath(first, *_later_stages(width))
        self.pool = layers.MaxOverTime(SetPath(width))
        self.head = layers.PartHead(
            4 * width,
            parts=2 * sum(_BINS),
            dim=config.embed_dim,
            num_classes=config.num_classes,
            neck=False,
        )


def _later_stages(width: int) -> tuple[layers.Stack, layers.Stack]:
    return (
        layers.Stack(leaky_conv(width, 2 * width), leaky_conv(2 * width, 2 * width), halve()),
        layers.Stack(leaky_conv(2 * width, 4 * width), leaky_conv(4 * width, 4 * width)),
    )


_LARGE = GaitSetConfig(width=64)

register("gaitset", GaitSet, GaitSetConfig(), "casiab", reported=95.8, classifier=False)
register("gaitset", GaitSet, _LARGE, "oumvlp", reported=87.2, classifier=False)
register("gaitset", GaitSet, _LARGE, "grew", reported=48.4, classifier=False)
register("gaitset", GaitSet, _LARGE, "ccgr_mini", reported=13.8, classifier=False)
