"""Kernels for half precision on CUDA, where passes over memory cost more than arithmetic."""

from typing import Any

import torch
from torch import Tensor, nn

from gaitzoo.layers.conv import Triple
from gaitzoo.layers.per_frame import from_images, to_images

HALF = (torch.float16, torch.bfloat16)


def convolve_relu(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Triple,
    padding: tuple[int, ...],
    shortcut: Tensor | None,
) -> Tensor:
    """``relu(convolve(x, ...) + shortcut)`` as one cuDNN kernel."""
    flat = weight.shape[2] == 1
    if flat:
        weight, stride, padding = weight[:, :, 0], stride[1:], padding[1:]  # type: ignore[assignment]

    def enter(clips: Tensor) -> Tensor:
        clips = clips.to(weight.dtype).contiguous()
        return to_images(clips) if flat else clips.movedim(-1, 1)

    settings = bias, stride, padding, [1] * len(stride), 1
    if shortcut is None:
        y = torch.cudnn_convolution_relu(enter(x), weight, *settings)
    else:
        y = torch.cudnn_convolution_add_relu(enter(x), weight, enter(shortcut), 1, *settings)
    return from_images(y, x) if flat else y.movedim(1, -1)


class HalfGroupNorm(nn.GroupNorm):
    """torch's own copies the images to float32 and then to channels-first. This one does not."""

    def prepare(self, target: Any) -> None:
        pass

    def forward(self, images: Tensor) -> Tensor:
        if images.dtype not in HALF or not self.affine or torch.compiler.is_compiling():
            return super().forward(images)
        sums = images.sum((2, 3), dtype=torch.float32)
        squares = torch.linalg.vector_norm(images, dim=(2, 3), dtype=torch.float32) ** 2
        groups = torch.stack([sums, squares]).unflatten(-1, (self.num_groups, -1))
        means = groups.mean(-1, keepdim=True) / images.shape[2:].numel()
        mean, mean_square = means.expand_as(groups).flatten(-2)
        scale = self.weight * ((mean_square - mean**2).clamp(min=0) + self.eps).rsqrt()
        shift, scale = torch.stack([self.bias - mean * scale, scale]).to(images)[..., None, None]
        return torch.addcmul(shift, images, scale)
