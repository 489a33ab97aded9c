"""What every model is: stages, a pool over time, and a part head."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from gaitzoo.config import Settings, frozen
from gaitzoo.layers import PartHead, Stack, lengths_to_mask
from gaitzoo.models.backbone import Backbone, Lengths
from gaitzoo.provenance import Provenance

# The bounds lie far above real use. They stop a damaged config before it costs time or memory.
Count = Annotated[int, Field(ge=1, le=128)]
Width = Annotated[int, Field(ge=1, le=16384)]
Rate = Annotated[float, Field(ge=0, lt=1)]
ImageSize = Annotated[
    tuple[
        Annotated[int, Field(ge=64, le=512, multiple_of=64)],
        Annotated[int, Field(ge=16, le=512, multiple_of=4)],
    ],
    BeforeValidator(lambda size: (size, size) if isinstance(size, int) else size),
]

#: Options that leave an embedding as it is.
TRAINING_OPTIONS = {"num_classes", "target", "classes"}
TRAINING_OPTIONS |= {"drop_path", "train_backbone", "train_language"}


@frozen
class ModelConfig(Settings):
    """The options of every family.

    Attributes:
        num_classes: people in the classifier; 0 leaves it out.
        in_chans: over 1, clips are maps ``[B, T, H, W, in_chans]``.
        img_size: the frames' height and width; the default is the family's.
        target, classes: what ``predict`` gives: one of ``classes``, or with none a number.
    """

    num_classes: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    embed_dim: Width = 256
    in_chans: Annotated[int, Field(ge=1, le=4)] = 1
    img_size: ImageSize | None = None
    target: str | None = None
    classes: Annotated[tuple[str, ...], Field(max_length=1000)] = ()

    @classmethod
    def format_1_options(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Return the options to add for fields stored in format 1 to build what they built then."""
        return {}


class GaitModel(Backbone):
    """Silhouette clips ``[B, T, H, W]`` to part embeddings ``[B, P, D]``.

    Clips are in 0..1 or 0..255, of any type, and are cut or padded to ``input_size``'s width.
    ``lengths`` ``[B]`` gives each clip's real frames; whatever follows them is ignored.
    """

    pool: nn.Module
    head: PartHead
    predictor: nn.Linear | None
    name: str | None = None
    provenance = Provenance()

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.in_chans = config, config.in_chans
        self.input_size = config.img_size or self.input_size
        self.register_module("predictor", None)

    def forward(self, clips: Tensor, lengths: Lengths = None) -> Tensor:
        """``[B, T, H, W]`` -> ``[B, P, D]``, in training and in evaluation."""
        return self.forward_head(self.forward_features(clips, lengths), lengths)

    def forward_features(self, clips: Tensor, lengths: Lengths = None) -> Any:
        """``[B, T, H, W]`` -> feature maps ``[B, T', H', W', C]``."""
        return self.stages(*self.enter(clips, lengths))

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
        outputs = list(self.stages.outputs(*self.enter(clips, lengths)))
        if indices is None or isinstance(indices, int):
            indices = range(-(len(outputs) if indices is None else indices), 0)
        return outputs[-1], [outputs[index] for index in indices]

    def classify(self, embeddings: Tensor) -> Tensor:
        """``[B, P, D]`` -> unscaled logits ``[B, P, classes]``."""
        return self.head.classify(embeddings)

    def predict(self, embeddings: Tensor) -> Tensor:
        """``[B, P, D]`` -> a score for each of ``config.classes``, or the number ``[B, 1]``."""
        if self.predictor is None:
            raise ValueError(
                "this model was not fitted to a label; make one with gaitzoo.cross_validate or "
                "gaitzoo.train, and their labels and target"
            )
        return self.predictor(embeddings.flatten(1).to(self.predictor.weight))

    def reset_predictor(self, target: str | None = None, classes: Sequence[str] = ()) -> None:
        """Replace the linear layer behind ``predict``; with no target, remove it."""
        self.config = self.config.with_options(target=target, classes=tuple(classes))
        self.predictor = None
        if target is not None:
            predictor = nn.Linear(math.prod(self.embedding_shape), max(len(classes), 1))
            self.predictor = predictor.to(next(self.head.parameters())).train(self.training)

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
