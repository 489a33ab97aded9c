"""From part features to embeddings and class logits."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PartLinear(nn.Module):
    """A separate bias-free linear layer for each part; ``weight`` is ``[P, in, out]``."""

    def __init__(self, parts: int, in_features: int, out_features: int) -> None:
        super().__init__()
        # Xavier on all three axes, as published: far smaller than on each matrix.
        weight = nn.init.xavier_uniform_(torch.empty(parts, in_features, out_features))
        self.weight = nn.Parameter(weight)

    def forward(self, x: Tensor) -> Tensor:
        """``[..., P, in]`` -> ``[..., P, out]``."""
        return _per_part(x, self.weight)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))


class CosineClassifier(PartLinear):
    """The cosine between each part's vector and each class's."""

    def forward(self, x: Tensor) -> Tensor:
        """``[..., P, D]`` -> ``[..., P, classes]``."""
        return _per_part(F.normalize(x, dim=-1), F.normalize(self.weight, dim=1))


def _per_part(x: Tensor, weight: Tensor) -> Tensor:
    rows = x.reshape(-1, *x.shape[-2:]).transpose(0, 1)
    return (rows @ weight).transpose(0, 1).reshape(*x.shape[:-1], weight.shape[-1])


class PartHead(nn.Module):
    """Part FCs that give the embedding, and a BNNeck and cosine classifier that train it."""

    classifier_class: type[PartLinear] = CosineClassifier

    def __init__(
        self,
        in_channels: int,
        *,
        parts: int = 16,
        dim: int = 256,
        num_classes: int = 0,
        neck: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels, self.parts, self.dim = in_channels, parts, dim
        self.fc = PartLinear(parts, in_channels, dim)
        self.neck = nn.BatchNorm1d(parts * dim) if neck else None
        if self.neck is not None:
            nn.init.normal_(self.neck.weight, 1.0, 0.02)
        self.classifier: PartLinear | None
        self.reset_classifier(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        """``[B, P, C]`` -> embeddings ``[B, P, D]``."""
        return self.fc(x)

    def classify(self, embeddings: Tensor) -> Tensor:
        """``[B, P, D]`` -> logits ``[B, P, classes]``."""
        if self.classifier is None:
            raise ValueError("this model has no classifier; call reset_classifier(num_classes)")
        if self.neck is not None:
            embeddings = self.neck(embeddings.flatten(1)).view(embeddings.shape)
        return self.classifier(embeddings)

    def reset_classifier(self, num_classes: int) -> None:
        """Replace the classifier and nothing else; 0 removes it."""
        self.classifier = None
        if num_classes:
            classifier = self.classifier_class(self.parts, self.dim, num_classes)
            self.classifier = classifier.to(self.fc.weight).train(self.training)
