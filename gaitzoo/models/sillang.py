"""SilLang: "Improving Gait Recognition with Silhouette Language Encoding".

Zhan, Peng, Chen, Lei and Li, 2026. docs/sillang.md marks where the paper is silent.
"""

from collections.abc import Iterable
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import Field
from torch import Tensor

from gaitzoo import layers
from gaitzoo.config import frozen
from gaitzoo.errors import WeightsError
from gaitzoo.layers.padding import fill_padding
from gaitzoo.models.backbone import Lengths
from gaitzoo.models.base import TRAINING_OPTIONS, GaitModel, ModelConfig, Width
from gaitzoo.models.registry import find_variant, register

_Side = Annotated[int, Field(ge=4, le=64)]


@frozen
class SilLangConfig(ModelConfig):
    """SilLang-P3D. The comments name the ablation that varies each option.

    ``backbone`` is any other model of the zoo, and ``backbone_options`` are its options. Building
    the model fills in those, ``language_revision`` and ``language_width``.
    """

    backbone: str = "deepgaitv2_p3d_gait3d"
    backbone_options: dict[str, Any] = field(default_factory=dict)
    language_model: str = "Qwen/Qwen3-Embedding-0.6B"  # Table 8
    language_revision: str | None = None
    language_width: Width | None = None
    language_dtype: Literal["float32", "bfloat16"] = "float32"
    fusion: Literal["channel", "token", "attention"] = "channel"  # Table 2
    text_channels: Width = 256
    velocity: bool = True  # Table 5
    expand_align: bool = True  # Table 5
    train_backbone: bool = True  # Table 6
    train_language: bool = False  # Table 6
    vocabulary: tuple[_Side, _Side] | None = None  # Table 7

    def __post_init__(self) -> None:
        if self.in_chans > 1:
            raise ValueError("SilLang tokenises the outline of a silhouette, which has one channel")

    @classmethod
    def format_1_options(cls, stored: dict[str, Any]) -> dict[str, Any]:
        inner = stored.get("backbone_options", {})
        added = find_variant(stored.get("backbone", cls().backbone)).config.format_1_options(inner)
        return {"backbone_options": inner | added} if added else {}

    def with_options(self, /, **options: Any) -> Self:
        if "language_model" in options:
            options = {
                "language_revision": None,
                **options,
                "language_model": str(options["language_model"]),
            }
        if options.get("backbone", self.backbone) != self.backbone:
            options = {"backbone_options": {}, **options}
        return super().with_options(**options)


class SilLangFeatures(NamedTuple):
    """The backbone's feature maps, and the language model's hidden states ``[B, T, width]``."""

    visual: Tensor
    hidden: Tensor


class SilLang(GaitModel):
    """A visual backbone beside a frozen language model that reads tokenised frames (Figure 3)."""

    config: SilLangConfig

    def __init__(self, config: SilLangConfig) -> None:
        super().__init__(config)
        backbone = _backbone(config)
        self.input_size, self.frame_rule = backbone.input_size, backbone.frame_rule
        self.stages, self.pool = backbone.stages, backbone.pool
        for module in (self.stages, self.pool):
            module.requires_grad_(config.train_backbone)

        self.language = layers.LanguageBranch(
            config.language_model,
            revision=config.language_revision,
            width=config.language_width,
            dtype=getattr(torch, config.language_dtype),
            trainable=config.train_language,
        )
        self.tokenizer = layers.ContourVelocityTokenizer(
            self.language.width,
            size=self.input_size,
            vocabulary=config.vocabulary or type(backbone).input_size,
            velocity=config.velocity,
            expand_align=config.expand_align,
        )
        self.fusion = _fusion(config, self.language.width, backbone.head)
        self.head = layers.PartHead(
            self.fusion.out_channels,
            parts=self.fusion.out_parts,
            dim=config.embed_dim,
            num_classes=config.num_classes,
        )
        self.config = config.with_options(backbone_options=backbone.config.to_dict())
        self._pin_language_model()
        self.train()

    def forward_features(self, clips: Tensor, lengths: Lengths = None) -> SilLangFeatures:
        """``[B, T, H, W]`` -> both branches' features."""
        visual = super().forward_features(clips, lengths)
        tokens = self.tokenizer(fill_padding(clips, _mask(lengths, clips)))
        return SilLangFeatures(visual, self.language(tokens))

    def pool_features(self, features: SilLangFeatures, lengths: Lengths) -> Tensor:
        visual, hidden = features
        return self.fusion(super().pool_features(visual, lengths), hidden, _mask(lengths, hidden))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if not self.config.train_backbone:  # Frozen means BatchNorm's statistics too.
            self.stages.eval()
            self.pool.eval()
        return self

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        super().set_grad_checkpointing(enable)
        self.language.set_grad_checkpointing(enable)

    def load_frozen_parts(self) -> None:
        self.language.load()
        self._pin_language_model()

    def check_publishable(self) -> None:
        if Path(self.config.language_model).is_absolute():
            raise WeightsError(
                "this model names its language model by a local folder, which others cannot load; "
                "load it again with language_model='<its Hub id>' before publishing it"
            )

    def embedding_options(self) -> dict[str, Any]:
        options = super().embedding_options()
        backbone = options.pop("backbone_options")
        return options | {name: backbone[name] for name in backbone.keys() - TRAINING_OPTIONS}

    def before_training(self, clips: Iterable[Tensor]) -> None:
        if not self.tokenizer.fitted:
            self.tokenizer.fit(clips)

    def _pin_language_model(self) -> None:
        self.config = self.config.with_options(
            language_model=self.language.name,
            language_revision=self.language.revision,
            language_width=self.language.width,
        )


def _mask(lengths: Lengths, x: Tensor) -> Tensor | None:
    real = None if lengths is None else torch.as_tensor(lengths).to(x.device, non_blocking=True)
    return layers.lengths_to_mask(real, x.shape[1])


def _backbone(config: SilLangConfig) -> GaitModel:
    variant = find_variant(config.backbone)
    if isinstance(variant.config, SilLangConfig):
        raise ValueError(f"the backbone must be a visual model, and {config.backbone} is a SilLang")
    ours = {"num_classes": 0, "img_size": config.img_size}
    return variant.build(variant.config.with_options(**config.backbone_options | ours))


def _fusion(config: SilLangConfig, width: int, visual: layers.PartHead) -> Any:
    shape = {"parts": visual.parts, "channels": visual.in_channels}
    if config.fusion == "channel":
        return layers.ChannelFusion(width, **shape, text_channels=config.text_channels)
    if config.fusion == "token":
        return layers.TokenFusion(width, **shape)
    return layers.AttentionFusion(width, **shape)


def _register(prefix: str, backbone: str, dataset: str, reported: float) -> None:
    register(
        prefix, SilLang, SilLangConfig(backbone=f"{backbone}_{dataset}"), dataset, reported=reported
    )


_register("sillang_p3d", "deepgaitv2_p3d", "gait3d", 76.9)
_register("sillang_p3d", "deepgaitv2_p3d", "grew", 80.6)
_register("sillang_p3d", "deepgaitv2_p3d", "sustech1k", 82.0)
_register("sillang_gl", "glgait_l", "gait3d", 78.4)
_register("sillang_gl", "glgait_l", "grew", 81.2)
