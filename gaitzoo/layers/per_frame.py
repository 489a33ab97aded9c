"""Applying ordinary layers to each frame or token of a clip."""

from torch import Tensor, nn

from gaitzoo.layers.stack import Block


def to_images(x: Tensor) -> Tensor:
    """View ``[B, T, H, W, C]`` as channels-last images ``[B T, C, H, W]``."""
    return x.flatten(0, 1).permute(0, 3, 1, 2)


def from_images(images: Tensor, like: Tensor) -> Tensor:
    """Undo ``to_images``, with the B and T of ``like``."""
    x = images.permute(0, 2, 3, 1)
    return x.reshape(like.shape[0], like.shape[1], *x.shape[1:])


class PerFrame(Block):
    """Apply an image layer, such as ``nn.MaxPool2d``, to every frame."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, T, H', W', C']``."""
        return from_images(self.layer(to_images(x)), like=x)


class PerToken(PerFrame):
    """Apply a layer that acts on the last axes, such as ``nn.LayerNorm``."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, H, W, C]`` -> whatever the layer makes of it."""
        return self.layer(x)
