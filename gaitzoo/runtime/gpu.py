"""Stand-ins for half precision on a GPU, where copies cost more than arithmetic."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from gaitzoo.layers.per_frame import from_images, to_images
from gaitzoo.runtime.twins import FoldedConv, Target


class FusedConv(FoldedConv):
    """The convolution, its bias, the shortcut and the ReLU as one cuDNN kernel."""

    def run(
        self,
        x: Tensor,
        mask: Tensor | None,
        shortcut: Callable[[int], Tensor] | None,
        *,
        valid: bool,
    ) -> Tensor:
        weight, bias = self.folded
        if self.norm or self.group or self.activation != "relu" or weight.shape[1] % 8:
            return super().run(x, mask, shortcut, valid=valid)
        stride, padding = self.stride, (0 if valid else self.padding[0], *self.padding[1:])
        frames = (x.shape[1] + 2 * padding[0] - self.kernel[0]) // stride[0] + 1
        if flat := self.kernel[0] == 1:
            weight = weight[:, :, 0]

        def enter(clips: Tensor) -> Tensor:
            clips = clips.to(weight.dtype).contiguous()
            return to_images(clips) if flat else clips.movedim(-1, 1)

        settings = bias, stride[flat:], padding[flat:], (1, 1, 1)[flat:], 1
        if shortcut is None:
            y = torch.cudnn_convolution_relu(enter(x), weight, *settings)
        else:
            y = torch.cudnn_convolution_add_relu(
                enter(x), weight, enter(shortcut(frames)), 1, *settings
            )
        return from_images(y, x) if flat else y.movedim(1, -1)


class HalfGroupNorm(nn.GroupNorm):
    """torch's own copies the images to float32 and then to channels-first. This one does not."""

    def prepare(self, target: Target) -> None:
        pass

    def forward(self, images: Tensor) -> Tensor:
        if images.itemsize > 2 or not self.affine or torch.compiler.is_compiling():
            return super().forward(images)
        sums = images.sum((2, 3), dtype=torch.float32)
        squares = torch.linalg.vector_norm(images, dim=(2, 3), dtype=torch.float32) ** 2
        groups = torch.stack([sums, squares]).unflatten(-1, (self.num_groups, -1))
        means = groups.mean(-1, keepdim=True) / images.shape[2:].numel()
        mean, mean_square = means.expand_as(groups).flatten(-2)
        scale = self.weight * ((mean_square - mean**2).clamp(min=0) + self.eps).rsqrt()
        shift, scale = torch.stack([self.bias - mean * scale, scale]).to(images)[..., None, None]
        return torch.addcmul(shift, images, scale)
