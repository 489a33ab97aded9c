"""Running a stack over a long clip a piece at a time, with the same result."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from gaitzoo.layers import Stack
from gaitzoo.layers.frames import to_unit_range
from gaitzoo.layers.stack import reach_of


def run_in_pieces(stages: Stack, clips: Tensor, *, frames: int) -> Iterator[Tensor]:
    """Feed ``[B, T, H, W]`` through ``stages`` about ``frames`` at a time, yielding the output.

    Each block keeps only the few frames of context that it needs, so memory does not grow with T,
    and the work that is repeated at a cut is one block's reach, not the whole network's.
    """
    dtype = next(stages.parameters()).dtype
    feeders = [_Feeder(block) for block in stages.blocks()]
    for start in range(0, clips.shape[1], frames):
        last = start + frames >= clips.shape[1]
        piece: Tensor | None = to_unit_range(clips[:, start : start + frames], dtype)[..., None]
        for feeder in feeders:
            if piece is not None:
                piece = feeder.push(piece, last)
        if piece is not None:
            yield piece


class _Feeder:
    """Collects a block's input, and runs the block as far as its result is final."""

    def __init__(self, block: nn.Module) -> None:
        self.block, self.reach = block, reach_of(block)
        self.held: list[Tensor] = []
        # Frame numbers: the first one held, the first without an output, and the next to arrive.
        self.first = self.done = self.end = 0

    def push(self, piece: Tensor, last: bool) -> Tensor | None:
        self.held.append(piece)
        self.end += piece.shape[1]
        if (reach := self.reach) is None:
            return self.block(self._take()) if last else None
        cut = self.end
        if not last:
            # Enough must be left for a last call that does not look like a short clip.
            cut -= max(reach.frames, reach.shortest - 1)
            cut -= (cut - reach.phase) % reach.period
            if cut - self.done < reach.shortest:
                return None
        x, first, done = self._take(), self.first, self.done
        self.done, self.first = cut, max(cut - reach.frames, 0) // reach.period * reach.period
        if not last and self.first < self.end:
            self.held = [x[:, self.first - first :].clone()]
        y = self.block(x[:, : cut + reach.frames - first])
        return y[:, (done - first) // reach.stride : (cut - first) // reach.stride]

    def _take(self) -> Tensor:
        held, self.held = self.held, []
        return held[0] if len(held) == 1 else torch.cat(held, 1)
