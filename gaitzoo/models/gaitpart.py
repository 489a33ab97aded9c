"""GaitPart (Fan et al., CVPR 2020): focal convolutions, then each part's own micro-motion."""

from torch import nn

from gaitzoo import layers
from gaitzoo.config import frozen
from gaitzoo.layers.strips import halve, leaky_conv
from gaitzoo.models.base import GaitModel, ModelConfig, Width
from gaitzoo.models.registry import register


@frozen
class GaitPartConfig(ModelConfig):
    """The CASIA-B network. ``large`` adds a stage and makes the second an ordinary one."""

    width: Width = 32
    large: bool = False
    embed_dim: Width = 128


class GaitPart(GaitModel):
    """No normalisation and, as published, no classifier. Its features are ``[B, T, P, C]``."""

    def __init__(self, config: GaitPartConfig) -> None:
        super().__init__(config)
        width = config.width
        channels = (8 if config.large else 4) * width
        self.stages = layers.Stack(
            layers.Stack(
                leaky_conv(config.in_chans, width, (1, 5, 5)), leaky_conv(width, width), halve()
            ),
            _focal_stage(width, strips=1 if config.large else 4).append(halve()),
            _focal_stage(2 * width, strips=8),
            *([_focal_stage(4 * width, strips=8)] if config.large else []),
            layers.Stack(layers.PerToken(layers.PartPool(16)), layers.MicroMotion(channels)),
        )
        self.pool = layers.MaxOverTime(nn.Identity())
        self.head = layers.PartHead(
            channels, dim=config.embed_dim, num_classes=config.num_classes, neck=False
        )


def _focal_stage(channels: int, *, strips: int) -> layers.Stack:
    convs = leaky_conv(channels, 2 * channels), leaky_conv(2 * channels, 2 * channels)
    return layers.Stack(*(layers.FocalConv(conv, strips=strips) for conv in convs))


_LARGE = GaitPartConfig(large=True, embed_dim=256)

register("gaitpart", GaitPart, GaitPartConfig(), "casiab", reported=96.1, classifier=False)
register("gaitpart", GaitPart, _LARGE, "oumvlp", reported=88.6, classifier=False)
register("gaitpart", GaitPart, _LARGE, "grew", reported=47.6, classifier=False)
register("gaitpart", GaitPart, _LARGE, "ccgr_mini", reported=8.0, classifier=False)
