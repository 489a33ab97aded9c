"""GaT: "Gait Transformer: End-to-End Transformer Backbone for Gait Recognition".

Hou, Lang, Wang, Huang, Wang and Huang, AAAI 2026. docs/gat.md marks where the paper is silent.
"""

from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import nn

from gaitzoo import layers
from gaitzoo.config import frozen
from gaitzoo.layers.conv import NormFactory
from gaitzoo.models.base import Count, GaitModel, ModelConfig, Rate, Width
from gaitzoo.models.registry import register

_WindowSize = Annotated[int, Field(ge=1, le=16)]


@frozen
class GaTConfig(ModelConfig):
    """Table 1's Gait3D row. The comments name the ablation that varies each option."""

    stem: Annotated[tuple[Width, ...], Field(max_length=8)] = (64, 128, 256)  # Table 5
    stem_norm: Literal["group_batch", "batch", "instance_batch"] = "group_batch"  # Table 5
    norm_groups: Count = 8
    width: Width = 288
    depth: Annotated[int, Field(ge=2, le=128)] = 10  # Table 6
    heads: Count = 8  # Table 6
    window: tuple[_WindowSize, _WindowSize, _WindowSize] = (4, 4, 4)
    mlp_ratio: Annotated[float, Field(ge=0.25, le=16)] = 2.0
    class_tokens: Count = 16  # Table 6
    long_range_heads: Count = 16  # Table 6
    parts: Literal[1, 2, 4, 8, 16] = 16
    global_position: Literal["2d", "3d"] | None = "2d"  # Table 7
    rope: bool = True  # Table 7
    relative_bias: bool = True  # Table 7
    drop_path: Rate = 0.1
    # The paper fixes these three. The small models change them, to spend their work on few tokens.
    patch: Literal[4, 8, 16] = 4
    stem_strides: tuple[Literal[1, 2, 4], ...] | None = None
    stem_frames: Literal[1, 3] = 3

    def __post_init__(self) -> None:
        height, width = self.img_size or GaT.input_size
        if height % (self.parts * self.patch):
            raise ValueError(f"patches of {self.patch} leave too few rows for {self.parts} parts")
        if width % self.patch:
            raise ValueError(f"img_size's width must be a multiple of the patch, {self.patch}")

    @classmethod
    def format_1_options(cls, stored: dict[str, Any]) -> dict[str, Any]:
        unstrided = len(stored.get("stem", ())) == 2 and stored.get("stem_strides") is None
        return {"stem_strides": [1, 1]} if unstrided else {}


class GaT(GaitModel):
    """Patch embedding, short-range mixers, and a long-range mixer (Figure 2)."""

    input_size = (64, 48)

    def __init__(self, config: GaTConfig) -> None:
        super().__init__(config)
        wide = 2 * config.width
        self.stages = layers.Stack(
            _tokens(config, self.input_size),
            *(_short_range_mixer(config, index) for index in range(config.depth)),
            layers.PerToken(nn.LayerNorm(wide)),
        )
        self.pool = layers.LongRangeMixer(
            wide,
            parts=config.parts,
            heads=config.long_range_heads,
            class_tokens=config.class_tokens,
        )
        self.head = layers.PartHead(
            wide, parts=config.parts, dim=config.embed_dim, num_classes=config.num_classes
        )


def _tokens(config: GaTConfig, size: tuple[int, int]) -> layers.Stack:
    norms: dict[str, NormFactory] = {
        "group_batch": partial(layers.GroupBatchNorm, groups=config.norm_groups),
        "batch": layers.BatchNorm,
        "instance_batch": lambda channels: layers.GroupBatchNorm(channels, groups=channels // 2),
    }
    embedding = layers.PatchEmbed(
        config.width,
        in_chans=config.in_chans,
        patch=config.patch,
        stem=config.stem,
        strides=config.stem_strides,
        frames=config.stem_frames,
        norm=norms[config.stem_norm],
    )
    tokens = layers.Stack(embedding)
    if config.global_position:
        table = layers.Global2D if config.global_position == "2d" else layers.Global3D
        rows, columns = (side // config.patch for side in size)
        tokens.append(table(config.width, grid=(rows, columns)))
    return tokens


def _short_range_mixer(config: GaTConfig, index: int) -> layers.CosineWindowBlock:
    # The last two blocks are twice as wide, with twice the heads.
    scale_in, scale_out = (1 + (index >= config.depth - last) for last in (1, 2))
    return layers.CosineWindowBlock(
        config.width * scale_in,
        out_dim=config.width * scale_out,
        heads=config.heads * scale_out,
        window=config.window,
        shifted=index % 2 == 1,
        rope=config.rope,
        relative_bias=config.relative_bias,
        mlp_ratio=config.mlp_ratio,
        drop_path=config.drop_path * index / (config.depth - 1),
    )


register("gat", GaT, GaTConfig(), "gait3d", reported=77.1)
register("gat", GaT, GaTConfig(), "casiab")
register("gat", GaT, GaTConfig(depth=14), "grew", reported=82.6)
register("gat", GaT, GaTConfig(class_tokens=32), "ccgr_mini", reported=41.1)
_NANO = GaTConfig(
    patch=16,
    stem=(32, 64),
    stem_strides=(4, 2),
    stem_frames=1,
    norm_groups=2,
    width=72,
    depth=4,
    heads=2,
    window=(2, 4, 3),
    class_tokens=2,
    long_range_heads=4,
    parts=4,
    embed_dim=48,
    drop_path=0.0,
)
register("gat_nano", GaT, _NANO)
register(
    "gat_micro",
    GaT,
    _NANO.with_options(stem=(16, 32, 96), stem_strides=(2, 2, 2), width=144, heads=3, embed_dim=64),
)
