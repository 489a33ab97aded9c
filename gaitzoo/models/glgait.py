"""GLGait (Peng et al., ACM MM 2024): P3D stages, then stages that attend along time."""

import torch
from torch import Tensor

from gaitzoo import layers
from gaitzoo.config import frozen
from gaitzoo.layers.padding import clip_lengths, take_frames
from gaitzoo.models.backbone import FrameRule
from gaitzoo.models.base import Count, GaitModel, ModelConfig, Width
from gaitzoo.models.deepgait import residual_stages
from gaitzoo.models.registry import register


@frozen
class GLGaitConfig(ModelConfig):
    """GLGait-L. Widths 32 and 128 give the released code's B and H."""

    width: Width = 64
    depths: tuple[Count, Count, Count, Count] = (1, 4, 4, 1)


class WholeThirds(FrameRule):
    """As published: drop the last T mod 3 frames, and fill a shorter clip with its last frame."""

    def select(self, clips: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
        frames = torch.arange(3 * max(clips.shape[1] // 3, 1), device=clips.device)
        last = (clip_lengths(clips, None) if lengths is None else lengths)[:, None] - 1
        selected = take_frames(clips, frames.minimum(last))
        return selected, None if lengths is None else self.feature_lengths(lengths)

    def feature_lengths(self, lengths: Tensor) -> Tensor:
        return 3 * (lengths // 3).clamp(min=1)


class GLGait(GaitModel):
    """DeepGaitV2's layout with P3D blocks in stages 1 and 2, and GL-3D blocks in 3 and 4."""

    frame_rule = WholeThirds()

    def __init__(self, config: GLGaitConfig) -> None:
        super().__init__(config)
        blocks = [layers.P3DBlock, layers.P3DBlock, layers.GL3DBlock, layers.GL3DBlock]
        self.stages = residual_stages(config.in_chans, config.width, config.depths, blocks)
        self.pool = layers.MaxOverTime(layers.PartPool(16))
        self.head = layers.PartHead(
            8 * config.width, dim=config.embed_dim, num_classes=config.num_classes
        )


register("glgait_l", GLGait, GLGaitConfig(), "gait3d", reported=77.6)
register("glgait_l", GLGait, GLGaitConfig(), "grew", reported=80.0)
