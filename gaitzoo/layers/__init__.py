"""Composable blocks. Clips are channels-last, ``[B, T, H, W, C]``, with a mask ``[B, T]``.

Axes: B clips, T frames, H and W pixels or tokens, C channels, P body parts, D embedding width.
"""

from gaitzoo.layers.attention import CosineWindowAttention, DotProductAttention, WindowAttention
from gaitzoo.layers.conv import Conv
from gaitzoo.layers.fusion import Adapter, AttentionFusion, ChannelFusion, TokenFusion
from gaitzoo.layers.global_local import GL3DBlock, GlobalLocalMixer, ThirdsAttention
from gaitzoo.layers.head import CosineClassifier, PartHead, PartLinear
from gaitzoo.layers.language import LanguageBranch, text_embedding
from gaitzoo.layers.long_range import LongRangeMixer
from gaitzoo.layers.micro_motion import MicroMotion
from gaitzoo.layers.norm import BatchNorm, GroupBatchNorm
from gaitzoo.layers.padding import lengths_to_mask
from gaitzoo.layers.patch_embed import ConvStem, PatchEmbed
from gaitzoo.layers.per_frame import PerFrame, PerToken
from gaitzoo.layers.pooling import GeneralisedMeanPool, MaxOverTime, PartPool
from gaitzoo.layers.position import Global2D, Global3D
from gaitzoo.layers.reach import Reach
from gaitzoo.layers.relative_bias import RelativePositionBias3D
from gaitzoo.layers.residual import P3DBlock, ResidualBlock
from gaitzoo.layers.rope import RoPE3D
from gaitzoo.layers.stack import Block, Stack
from gaitzoo.layers.strips import FocalConv, GlobalLocalConv
from gaitzoo.layers.tokenizer import ContourVelocityTokenizer, silhouette_maps
from gaitzoo.layers.window_block import CosineWindowBlock, WindowBlock
from gaitzoo.layers.windows import Windows

__all__ = [
    "Adapter",
    "AttentionFusion",
    "BatchNorm",
    "Block",
    "ChannelFusion",
    "ContourVelocityTokenizer",
    "Conv",
    "ConvStem",
    "CosineClassifier",
    "CosineWindowAttention",
    "CosineWindowBlock",
    "DotProductAttention",
    "FocalConv",
    "GL3DBlock",
    "GeneralisedMeanPool",
    "Global2D",
    "Global3D",
    "GlobalLocalConv",
    "GlobalLocalMixer",
    "GroupBatchNorm",
    "LanguageBranch",
    "LongRangeMixer",
    "MaxOverTime",
    "MicroMotion",
    "P3DBlock",
    "PartHead",
    "PartLinear",
    "PartPool",
    "PatchEmbed",
    "PerFrame",
    "PerToken",
    "Reach",
    "RelativePositionBias3D",
    "ResidualBlock",
    "RoPE3D",
    "Stack",
    "ThirdsAttention",
    "TokenFusion",
    "WindowAttention",
    "WindowBlock",
    "Windows",
    "lengths_to_mask",
    "silhouette_maps",
    "text_embedding",
]
