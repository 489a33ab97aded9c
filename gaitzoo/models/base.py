"""What every model is: stages, a pool over time, and a part head."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from gaitzoo.config import Settings, frozen
from gaitzoo.layers import PartHead, Stack, lengths_to_mask
from gaitzoo.layers.frames import fit_frames, to_unit_range
from gaitzoo.layers.padding import fill_padding
from gaitzoo.provenance import Provenance

# The bounds lie far above real use. They stop a damaged config before it costs time or memory.
Count = Annotated[int, Field(ge=1, le=128)]
Width = Annotated[int, Field(ge=1, le=16384)]
Rate = Annotated[float, Field(ge=0, lt=1)]

Lengths = Tensor | Sequence[int] | None
TRAINING_OPTIONS = {"num_classes", "drop_path", "train_backbone", "train_language"}


@frozen
class ModelConfig(Settings):
    """The options of every family. ``num_classes=0`` leaves the classifier out."""

    num_classes: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    embed_dim: Width = 256


class FrameRule:
    """Which frames a model reads. This one reads them all; some published models do not."""

    def select(self, clips: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """``[B, T, H, W]``, ``[B]`` -> the frames that enter the stages, and their lengths."""
        return clips, lengths

    def feature_lengths(self, lengths: Tensor) -> Tensor:
        """``[B]`` -> how many real frames leave the stages."""
        return lengths


class GaitModel(nn.Module):
    """Silhouette clips ``[B, T, H, W]`` to part embeddings ``[B, P, D]``.

    Clips are in 0..1 or 0..255, of any type, and are cut or padded to ``input_size``'s width.
    ``lengths`` ``[B]`` gives each clip's real frames; whatever follows them is ignored.
    """

    stages: Stack
    pool: nn.Module
    head: PartHead
    input_size = (64, 44)
    frame_rule = FrameRule()
    name: str | None = None
    provenance = Provenance()

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, clips: Tensor, lengths: Lengths = None) -> Tensor:
        """``[B, T, H, W]`` -> ``[B, P, D]``, in training and in evaluation."""
        return self.forward_head(self.forward_features(clips, lengths), lengths)

    def forward_features(self, clips: Tensor, lengths: Lengths = None) -> Any:
        """``[B, T, H, W]`` -> feature maps ``[B, T', H', W', C]``."""
        return self.stages(*self._enter(clips, lengths))

    def forward_head(
        self, features: Any, lengths: Lengths = None, pre_logits: bool = False
    ) -> Tensor:
        """Features -> ``[B, P, D]``, or with ``pre_logits`` the pooled parts ``[B, P, C]``.

        ``lengths`` are those of the clips, as given to ``forward_features``.
        """
        parts = self.pool_features(features, lengths)
        return parts if pre_logits else self.head(parts)

    def pool_features(self, features: Any, lengths: Lengths) -> Tensor:
        """Features -> ``[B, P, C]``."""
        if lengths is None:
            return self.pool(features)
        lengths = torch.as_tensor(lengths).to(features.device, non_blocking=True)
        mask = lengths_to_mask(self.frame_rule.feature_lengths(lengths), features.shape[1])
        return self.pool(features, mask)

    def forward_intermediates(
        self, clips: Tensor, lengths: Lengths = None, indices: int | Sequence[int] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the last stage's output and the chosen stages', each ``[B, T', H', W', C]``.

        As in timm, ``indices`` is None for all, a number for the last so many, or a list.
        """
        outputs = list(self.stages.outputs(*self._enter(clips, lengths)))
        if indices is None or isinstance(indices, int):
            indices = range(-(len(outputs) if indices is None else indices), 0)
        return outputs[-1], [outputs[index] for index in indices]

    def classify(self, embeddings: Tensor) -> Tensor:
        """``[B, P, D]`` -> unscaled logits ``[B, P, classes]``."""
        return self.head.classify(embeddings)

    @property
    def num_classes(self) -> int:
        return self.config.num_classes

    @property
    def embedding_shape(self) -> tuple[int, int]:
        """(P, D)."""
        return self.head.parts, self.head.dim

    def get_classifier(self) -> nn.Module:
        """Return the classifier, whose ``weight`` is ``[P, D, classes]``, or ``nn.Identity``."""
        return self.head.classifier or nn.Identity()

    def reset_classifier(self, num_classes: int) -> None:
        """Replace the classifier and nothing else; 0 removes it."""
        self.config = self.config.with_options(num_classes=num_classes)
        self.head.reset_classifier(self.config.num_classes)

    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        """Group parameters by depth, for timm's layer-wise rate decay."""
        stage, block = r"^stages\.(\d+)", r"^stages\.(\d+)\.(\d+)"
        return {
            "stem": r"^stages\.0\.",
            "blocks": stage if coarse else [(block, None), (stage, None)],
        }

    def no_weight_decay(self) -> set[str]:
        """Name the position tables, tokens and scales, which weight decay should leave alone."""
        spared = ("table", "class_tokens", "temperature", "coefficients", "exponent")
        return {name for name, _ in self.named_parameters() if name.endswith(spared)}

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        """Trade time for memory: recompute each block in the backward pass."""
        for module in self.modules():
            if isinstance(module, Stack):
                module.grad_checkpointing = enable

    def load_frozen_parts(self) -> None:
        """Fetch what a model built on the meta device needs besides its own tensors."""

    def check_publishable(self) -> None:
        """Raise WeightsError if other people could not load this model from the Hub."""

    def embedding_options(self) -> dict[str, Any]:
        """Return the options that decide an embedding, beside the tensors."""
        options = self.config.to_dict()
        return {name: options[name] for name in options if name not in TRAINING_OPTIONS}

    def before_training(self, clips: Iterable[Tensor]) -> None:
        """Fit whatever is counted from the training clips ``[T, H, W]``, not learned."""

    def _enter(self, clips: Tensor, lengths: Lengths) -> tuple[Tensor, Tensor | None]:
        """Check the input, and return the stages' ``[B, T, H, W, 1]`` and mask."""
        clips = fit_frames(clips, self.input_size)
        clips, lengths = self.frame_rule.select(clips, _checked(lengths, clips))
        mask = lengths_to_mask(lengths, clips.shape[1])
        dtype = next(self.head.parameters()).dtype
        return to_unit_range(fill_padding(clips, mask), dtype)[..., None], mask


def _checked(lengths: Lengths, clips: Tensor) -> Tensor | None:
    if lengths is None:
        return None
    lengths = torch.as_tensor(lengths)
    if lengths.shape != clips.shape[:1] or lengths.is_floating_point():
        raise ValueError(f"lengths must be {len(clips)} integers, one a clip; got {lengths}")
    readable = not (torch.compiler.is_compiling() or lengths.is_meta)
    if readable and ((lengths < 1) | (lengths > clips.shape[1])).any():
        raise ValueError(f"lengths must lie between 1 and {clips.shape[1]}, got {lengths.tolist()}")
    return lengths.to(clips.device, torch.long, non_blocking=True)
