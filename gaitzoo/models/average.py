"""The baseline that needs no training."""

from torch import Tensor, nn


class AverageSilhouette(nn.Module):
    """A clip's mean frame, known as its gait energy image, as an embedding of one part."""

    def forward(self, clips: Tensor) -> Tensor:
        """``[B, T, H, W]`` -> ``[B, 1, H W]``."""
        return clips.float().mean(1).flatten(1)[:, None] / 255
