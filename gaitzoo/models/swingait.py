"""SwinGait-3D (Fan et al., 2023): DeepGaitV2's first stages, then two of Video Swin."""

import torch
from torch import Tensor, nn

from gaitzoo import layers
from gaitzoo.config import frozen
from gaitzoo.models.base import Count, GaitModel, ModelConfig, Rate, Width
from gaitzoo.models.deepgait import residual_stages
from gaitzoo.models.registry import register

_WINDOW = (3, 3, 5)
_HEAD_WIDTH = 16


@frozen
class SwinGaitConfig(ModelConfig):
    """The Gait3D network. ``width`` is the first stage's, and doubles with each stage."""

    width: Width = 64
    depths: tuple[Count, Count, Count, Count] = (1, 4, 4, 2)
    drop_path: Rate = 0.1


class SwinAttention(layers.WindowAttention):
    """Window attention with the two habits that published weights depend on.

    A clip that fits one window is not shifted in time. A longer one is filled up to whole windows
    with zero tokens, and those are attended to.
    """

    def __init__(self, dim: int, *, shifted: bool) -> None:
        super().__init__(dim, heads=max(dim // _HEAD_WIDTH, 1), window=_WINDOW, shifted=shifted)

    def partition(self, x: Tensor, lengths: Tensor) -> layers.Windows:
        span = self.window[0]
        long = lengths > span
        visible = torch.where(long, (lengths + span - 1) // span * span, lengths)
        shift = (long * self.shift[0], *self.shift[1:])
        return layers.Windows(x, self.window, shift, visible, lengths)


class SwinGait(GaitModel):
    """Convolutions to 32x22, a resize to 30x20, and window attention on 15x10 tokens."""

    def __init__(self, config: SwinGaitConfig) -> None:
        super().__init__(config)
        dim, (third, fourth) = 4 * config.width, config.depths[2:]
        rates = [config.drop_path * index / (third + fourth - 1) for index in range(third + fourth)]
        patches = layers.Conv(
            dim // 2, dim, kernel=(1, 2, 2), stride=(1, 2, 2), norm=None, activation=None, bias=True
        )
        self.stages = residual_stages(
            config.in_chans,
            config.width,
            config.depths[:2],
            [layers.ResidualBlock, layers.P3DBlock],
        )
        # Whole windows of patches, about as large as the map that the convolutions leave.
        size = (30 * self.input_size[0] // 64, 10 * max(round(self.input_size[1] / 22), 1))
        self.stages.extend(
            [
                layers.Stack(
                    layers.PerFrame(nn.Upsample(size, mode="bilinear", align_corners=True)),
                    patches,
                    layers.PerToken(nn.LayerNorm(dim)),
                ),
                _swin_stage(dim, rates[:third]),
                layers.PerToken(
                    nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim, bias=False))
                ),
                _swin_stage(2 * dim, rates[third:]),
                layers.PerToken(nn.LayerNorm(2 * dim)),
            ]
        )
        self.pool = layers.MaxOverTime(layers.PartPool(15))
        self.head = layers.PartHead(
            2 * dim, parts=15, dim=config.embed_dim, num_classes=config.num_classes
        )


def _swin_stage(dim: int, drop_rates: list[float]) -> layers.Stack:
    return layers.Stack(
        *(
            layers.WindowBlock(SwinAttention(dim, shifted=index % 2 == 1), drop_path=rate)
            for index, rate in enumerate(drop_rates)
        )
    )


register("swingait", SwinGait, SwinGaitConfig(), "gait3d", reported=75.0)
register("swingait", SwinGait, SwinGaitConfig(), "grew", reported=79.3)
register("swingait", SwinGait, SwinGaitConfig(depths=(1, 1, 2, 2)), "ccpg")
register("swingait", SwinGait, SwinGaitConfig(depths=(1, 1, 2, 2)), "sustech1k")
