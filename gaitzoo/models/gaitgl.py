"""GaitGL (Lin et al., ICCV 2021): global and local 3-D convolutions side by side."""

import torch
from torch import Tensor, nn

from gaitzoo import layers
from gaitzoo.config import frozen
from gaitzoo.layers.padding import clip_lengths, take_frames
from gaitzoo.layers.strips import halve, leaky_conv
from gaitzoo.models.backbone import FrameRule
from gaitzoo.models.base import GaitModel, ModelConfig, Width
from gaitzoo.models.registry import register

_CUBE = (3, 3, 3)
_ROWS = 64


@frozen
class GaitGLConfig(ModelConfig):
    """The CASIA-B network. ``large`` doubles its layers; ``bnneck`` swaps in the usual head."""

    width: Width = 32
    large: bool = False
    bnneck: bool = False
    embed_dim: Width = 128


class TileShortClips(FrameRule):
    """As published: a becomes aaa and ab becomes abab, so that a frame survives the stride."""

    def select(self, clips: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if lengths is None:
            if not torch.compiler.is_exporting() and clips.shape[1] >= 3:
                return clips, None
            lengths = clip_lengths(clips, None)
        frames = torch.arange(max(clips.shape[1], 4), device=clips.device)
        return take_frames(clips, frames % lengths[:, None]), lengths + 2 * (lengths < 3)

    def feature_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths // 3).clamp(min=1)


class NormalisedHead(layers.PartHead):
    """The embedding is taken after a BatchNorm that all parts share; the classifier is linear."""

    classifier_class = layers.PartLinear

    def __init__(self, in_channels: int, *, parts: int, dim: int, num_classes: int) -> None:
        super().__init__(in_channels, parts=parts, dim=dim, num_classes=num_classes, neck=False)
        self.norm = nn.BatchNorm1d(dim)

    def forward(self, x: Tensor) -> Tensor:
        """``[B, P, C]`` -> ``[B, P, D]``."""
        return self.norm(self.fc(x).mT).mT.contiguous()


class GaitGL(GaitModel):
    """Every row of the last feature map is a part, at the published size."""

    frame_rule = TileShortClips()

    def __init__(self, config: GaitGLConfig) -> None:
        super().__init__(config)
        width = config.width
        channels = (8 if config.large else 4) * width
        stem = layers.Stack(leaky_conv(config.in_chans, width, _CUBE))
        if config.large:
            stem.append(leaky_conv(width, width, _CUBE))
        aggregation = layers.Conv(
            width, width, kernel=(3, 1, 1), stride=(3, 1, 1), norm=None, activation="leaky_relu"
        )
        self.stages = layers.Stack(
            stem,
            aggregation,
            _stage(config, width, 2 * width).append(halve()),
            _stage(config, 2 * width, 4 * width),
            _stage(config, 4 * width, channels, stacked=True),
        )
        self.pool = layers.MaxOverTime(layers.GeneralisedMeanPool(parts=_ROWS))
        head = layers.PartHead if config.bnneck else NormalisedHead
        self.head = head(
            channels, parts=_ROWS, dim=config.embed_dim, num_classes=config.num_classes
        )


def _stage(config: GaitGLConfig, narrow: int, wide: int, *, stacked: bool = False) -> layers.Stack:
    if not config.large:
        return layers.Stack(layers.GlobalLocalConv(narrow, wide, strips=8, stacked=stacked))
    return layers.Stack(
        layers.GlobalLocalConv(narrow, wide, strips=2),
        layers.GlobalLocalConv(wide, wide, strips=2, stacked=stacked),
    )


_LARGE = GaitGLConfig(large=True, embed_dim=256)

register("gaitgl", GaitGL, GaitGLConfig(), "casiab", reported=97.4)
register("gaitgl", GaitGL, _LARGE, "oumvlp", reported=89.9)
register("gaitgl", GaitGL, _LARGE, "grew", reported=47.3)
register("gaitgl", GaitGL, _LARGE, "ccgr_mini", reported=17.5)
register("gaitgl_bnneck", GaitGL, _LARGE.with_options(bnneck=True), "grew", reported=51.7)
