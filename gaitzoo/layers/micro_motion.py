"""GaitPart's temporal module."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo.layers.padding import fill_padding
from gaitzoo.layers.stack import Block


class _GatedTemplate(nn.Module):
    """A sliding mean plus max, times a gate that each part computes with its own weights."""

    def __init__(self, channels: int, parts: int, *, span: int) -> None:
        super().__init__()
        wide, narrow = parts * channels, parts * (channels // 4)
        self.span = span
        self.squeeze = nn.Conv1d(wide, narrow, 3, padding=1, groups=parts, bias=False)
        self.excite = nn.Conv1d(
            narrow, wide, span - 2, padding=span // 2 - 1, groups=parts, bias=False
        )
        for conv in (self.squeeze, self.excite):
            for weight in conv.weight.chunk(parts):
                nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """``[B, T, P C]`` -> the same."""
        # At a clip's ends the mean counts zeros and the max does not, as in published weights.
        zeroed, lowest = fill_padding(x, mask).mT, fill_padding(x, mask, -torch.inf).mT
        hidden = fill_padding(F.leaky_relu(self.squeeze(zeroed)).mT, mask)
        gate = self.excite(hidden.mT).sigmoid()
        # In 2-D, since max_pool1d fixes T in a trace.
        window = (self.span, 1), 1, (self.span // 2, 0)
        mean = F.avg_pool2d(zeroed[..., None], *window)
        template = mean + F.max_pool2d(lowest[..., None], *window)
        return gate.mT * fill_padding(template[..., 0].mT, mask)


class MicroMotion(Block):
    """Gated summaries of each part over 3 and over 5 frames, summed."""

    def __init__(self, channels: int, *, parts: int = 16) -> None:
        super().__init__()
        self.short = _GatedTemplate(channels, parts, span=3)
        self.long = _GatedTemplate(channels, parts, span=5)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``[B, T, P, C]`` -> the same."""
        series = x.flatten(2)
        return (self.short(series, mask) + self.long(series, mask)).reshape(x.shape)
