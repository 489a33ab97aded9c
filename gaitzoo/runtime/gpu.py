"""Stand-ins for half precision on a GPU, where copies cost more than arithmetic."""

import torch
from torch import Tensor, nn

from gaitzoo.runtime.twins import Target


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
