"""DeepGaitV2 (Fan et al., 2023), and GaitBase, which is its 2-D form with one block a stage."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from gaitzoo import layers
from gaitzoo.config import frozen
from gaitzoo.models.base import Count, GaitModel, ModelConfig, Width
from gaitzoo.models.registry import register

#: Called as ``block(in_channels, out_channels, stride=...)``.
BlockFactory = Callable[..., layers.Block]

_BLOCKS: dict[str, BlockFactory] = {
    "2d": layers.ResidualBlock,
    "3d": partial(layers.ResidualBlock, kernel=(3, 3, 3)),
    "p3d": layers.P3DBlock,
}


@frozen
class DeepGaitConfig(ModelConfig):
    """The 22-layer P3D network. ``width`` is the first stage's, and doubles with each stage."""

    mode: Literal["2d", "3d", "p3d"] = "p3d"
    width: Width = 64
    depths: tuple[Count, Count, Count, Count] = (1, 4, 4, 1)


class DeepGait(GaitModel):
    """A ResNet whose first stage is 2-D in every mode."""

    def __init__(self, config: DeepGaitConfig) -> None:
        super().__init__(config)
        blocks = [layers.ResidualBlock, *[_BLOCKS[config.mode]] * 3]
        self.stages = residual_stages(config.in_chans, config.width, config.depths, blocks)
        self.pool = layers.MaxOverTime(layers.PartPool(16))
        self.head = layers.PartHead(
            8 * config.width, dim=config.embed_dim, num_classes=config.num_classes
        )


def residual_stages(
    in_chans: int, width: int, depths: Sequence[int], blocks: Sequence[BlockFactory]
) -> layers.Stack:
    """Build the stem and up to four stages that DeepGaitV2, GLGait and SwinGait share."""
    stages, channels = layers.Stack(layers.Conv(in_chans, width)), width
    for index, (depth, block) in enumerate(zip(depths, blocks, strict=True)):
        wide = width * 2**index
        first = block(channels, wide, stride=2 if index in (1, 2) else 1)
        stages.append(layers.Stack(first, *(block(wide, wide) for _ in range(depth - 1))))
        channels = wide
    return stages


_DEEP, _SHALLOW = DeepGaitConfig(), DeepGaitConfig(depths=(1, 1, 1, 1))
_GAITBASE = _SHALLOW.with_options(mode="2d")

register("deepgaitv2_2d", DeepGait, DeepGaitConfig(mode="2d"), "gait3d", reported=68.2)
register("deepgaitv2_3d", DeepGait, DeepGaitConfig(mode="3d"), "gait3d", reported=72.8)
register("deepgaitv2_p3d", DeepGait, _DEEP, "gait3d", reported=74.4)
register("deepgaitv2_p3d", DeepGait, _DEEP, "grew", reported=77.7)
register("deepgaitv2_p3d", DeepGait, _DEEP, "ccgr_mini", reported=39.4)
register("deepgaitv2_p3d", DeepGait, _SHALLOW, "sustech1k", reported=82.4)
register("deepgaitv2_p3d", DeepGait, _SHALLOW, "casiab")
register("deepgaitv2_p3d", DeepGait, _SHALLOW, "ccpg")
register("deepgaitv2_p3d", DeepGait, _SHALLOW, "oumvlp")
register("gaitbase", DeepGait, _GAITBASE, "gait3d", reported=64.6)
register("gaitbase", DeepGait, _GAITBASE, "grew", reported=60.1)
register("gaitbase", DeepGait, _GAITBASE, "ccgr_mini", reported=27.0)
register("gaitbase", DeepGait, _GAITBASE, "sustech1k", reported=76.1)
register("gaitbase", DeepGait, _GAITBASE, "casiab", reported=97.6)
register("gaitbase", DeepGait, _GAITBASE, "ccpg")
register("gaitbase", DeepGait, _GAITBASE, "oumvlp")
