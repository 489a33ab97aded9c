"""Cutting a grid of tokens into shifted 3-D windows, and putting it back together."""

import math

import torch
from torch import Tensor

from gaitzoo.layers.conv import Triple

_HIDDEN = -1


def window_coordinates(window: Triple, device: torch.device) -> Tensor:
    """Return the time, row and column of a window's tokens in row order: ``[tokens, 3]``."""
    ranges = [torch.arange(size, device=device) for size in window]
    return torch.stack(torch.meshgrid(ranges, indexing="ij"), -1).flatten(0, 2)


class _Axis:
    """One axis, padded to whole windows and rolled back by its shift.

    The attributes broadcast over ``[B, windows along T, H, W, place along T, H, W]``, except
    ``slot``, which broadcasts over ``[B, T, H, W]``.
    """

    def __init__(self, x: Tensor, axis: int, span: int, shift: int | Tensor) -> None:
        self.size, self.span = x.shape[axis], span
        self.count = (self.size + span - 1) // span
        padded = self.count * span
        shift = (shift + torch.zeros(1, dtype=torch.long, device=x.device))[:, None]

        by_window = [shift.shape[0], 1, 1, 1, 1, 1, 1]
        by_window[axis], by_window[axis + 3] = self.count, span
        position = (torch.arange(padded, device=x.device) + shift).view(by_window)
        self.wrapped = position >= padded
        self.position = torch.where(self.wrapped, position - padded, position)

        by_token = [shift.shape[0], 1, 1, 1]
        by_token[axis] = self.size
        slot = (torch.arange(self.size, device=x.device) - shift).view(by_token)
        self.slot = torch.where(slot < 0, slot + padded, slot)


class Windows:
    """The windows of ``x`` ``[B, T, H, W, C]``, whose edges lie at ``shift + k * window``.

    The cut-off windows at the two ends of an axis are stored as one, and ``attention_mask`` keeps
    their tokens apart. Nothing branches on T, so this traces for every length.

    Args:
        shift: in time, rows and columns; the first may be ``[B]``, a shift for each clip.
        visible: ``[B]`` or ``[1]``, how many frames of each clip may be attended to.
        lengths: if given, the tokens of later frames are read as zeros.

    Attributes:
        source: ``[B, windows, tokens]``, where each token is among ``x``'s, flattened.
        target: ``[B T H W]``, the way back.
        blank: which tokens are read as zeros, if any.
    """

    def __init__(
        self,
        x: Tensor,
        window: Triple,
        shift: tuple[int | Tensor, int, int],
        visible: Tensor,
        lengths: Tensor | None = None,
    ) -> None:
        self.shape, tokens = x.shape[:4], math.prod(window)
        time, rows, columns = axes = [_Axis(x, a + 1, window[a], shift[a]) for a in range(3)]
        clip = torch.arange(x.shape[0], device=x.device)
        source, number = clip.view(-1, 1, 1, 1, 1, 1, 1), clip.view(-1, 1, 1, 1)
        region, place = torch.zeros_like(source[:1]), torch.zeros_like(number[:1])
        for axis in axes:
            source = source * axis.size + axis.position.clamp(max=axis.size - 1)
            region = region * 2 + axis.wrapped
            number = number * axis.count + axis.slot // axis.span
            place = place * axis.span + axis.slot % axis.span
        self.source, self.target = _by_window(source), (number * tokens + place).flatten()

        def beyond(frames: Tensor) -> Tensor:
            return time.position >= frames.view(-1, 1, 1, 1, 1, 1, 1)

        outside = (rows.position >= rows.size) | (columns.position >= columns.size)
        self._region = _by_window(torch.where(outside | beyond(visible), _HIDDEN, region))
        self.blank = None if lengths is None else _by_window(beyond(lengths) & ~outside)[..., None]

    def split(self, x: Tensor) -> Tensor:
        """``[B, T, H, W, C]`` -> ``[B, windows, tokens, C]``."""
        tokens = x.flatten(0, 3).index_select(0, self.source.flatten())
        tokens = tokens.view(*self.source.shape, x.shape[-1])
        return tokens if self.blank is None else tokens.masked_fill(self.blank, 0)

    def merge(self, windows: Tensor) -> Tensor:
        """``[B, windows, tokens, C]`` -> ``[B, T, H, W, C]``."""
        merged = windows.flatten(0, 2).index_select(0, self.target)
        return merged.view(*self.shape, windows.shape[-1])

    def attention_mask(self) -> Tensor:
        """Return ``[B or 1, windows, 1, tokens, tokens]``, true where two tokens may attend.

        Hidden tokens attend to each other, so no row is empty.
        """
        return self._region[:, :, None, :, None] == self._region[:, :, None, None, :]


def _by_window(grid: Tensor) -> Tensor:
    return grid.flatten(4).flatten(1, 3)
