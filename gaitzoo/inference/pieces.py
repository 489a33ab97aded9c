"""Running a stack over a long clip a piece at a time, with the same result."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from gaitzoo.inference.tuning import FoldedConv, twin
from gaitzoo.layers import Conv, Reach, Stack
from gaitzoo.layers.cpu.memory import join_frames
from gaitzoo.layers.frames import to_unit_range
from gaitzoo.layers.stack import reach_of

#: Bytes of a frame's features from which small pieces, which stay in the cache, run faster.
_LARGE_FRAME = 300_000


def run_in_pieces(
    stages: Stack, clips: Tensor, *, frames: int, dtype: torch.dtype = torch.float32
) -> Iterator[Tensor]:
    """Feed ``[B, T, H, W]`` through ``stages`` about ``frames`` at a time, yielding the output.

    Each block keeps only the few frames of context that it needs, so memory does not grow with T.
    """
    feeders = [_Feeder(block) for block in stages.blocks()]
    step = max(frames // 4, 1)
    for start in range(0, clips.shape[1], step):
        remaining = clips.shape[1] - start - step
        source = to_unit_range(clips[:, start : start + step], dtype)[..., None]
        pending = [(0, source, remaining <= 0)]  # The next block, its input, and whether that ends.
        while pending:
            index, piece, last = pending.pop()
            if index == len(feeders):
                yield piece
            elif piece.shape[1] > frames and feeders[index].reach:
                # At the clip's end every block empties itself, which would pile up downstream.
                early, late = piece.tensor_split(2, 1)
                pending += [(index, late, last), (index, early, False)]
            else:
                # Small frames are worth collecting, since every call reads all a block's weights.
                small = index > 0 and piece[:, 0].nbytes < _LARGE_FRAME
                wanted = small * (frames if 0 < remaining <= step else 3 * step)
                if (output := feeders[index].push(piece, wanted, last=last)) is not None:
                    pending.append((index + 1, output, last))


class _Feeder:
    """Collects a block's input, and runs the block as far as its result is final."""

    def __init__(self, block: nn.Module) -> None:
        self.block, self.reach = block, reach_of(block)
        self.held: list[Tensor] = []
        # Frame numbers: the first one held, the first without an output, and the next to arrive.
        self.first = self.done = self.end = 0
        self.carriers: list[_Carrier] = []
        convs = [layer for layer in block.modules() if isinstance(layer, Conv)]
        if (
            self.reach
            and self.reach.frames
            and self.reach.only_convs
            and all(isinstance(conv, FoldedConv) for conv in convs)
        ):
            carriers: dict[nn.Module, _Carrier] = {conv: _Carrier(conv) for conv in convs}
            self.block, self.carriers = twin(block, carriers.get), list(carriers.values())
            self.fewest, self.reach = self.reach.frames + 1, Reach()
        else:
            self.fewest = self.reach.shortest if self.reach else 0

    def push(self, piece: Tensor, wanted: int, *, last: bool) -> Tensor | None:
        """Take the next frames. Return the next outputs, once there are ``wanted`` to compute."""
        self.held.append(piece)
        self.end += piece.shape[1]
        if (reach := self.reach) is None:
            return self.block(self._take()) if last else None
        cut = self.end
        if not last:
            # Enough must be left for a last call that does not look like a short clip.
            cut -= max(reach.frames, reach.shortest - 1)
            cut -= (cut - reach.phase) % reach.period
            if cut - self.done < max(wanted, self.fewest):
                return None
        x, first, done = self._take(), self.first, self.done
        self.done, self.first = cut, max(cut - reach.frames, 0) // reach.period * reach.period
        if not last and self.first < self.end:
            self.held = [join_frames([x[:, self.first - first :]])]
        for carrier in self.carriers:
            carrier.last = last
        y = self.block(x[:, : cut + reach.frames - first])
        stop = None if last else (cut - first) // reach.stride
        return y[:, (done - first) // reach.stride : stop]

    def _take(self) -> Tensor:
        held, self.held = self.held, []
        return held[0] if len(held) == 1 else join_frames(held)


class _Carrier(nn.Module):
    """A convolution that remembers the end of its last input, so that no frame is computed twice.

    Its output lags behind its input until the last call, and its shortcut waits to match.
    """

    def __init__(self, conv: Conv) -> None:
        super().__init__()
        self.conv, self.last = conv, False
        self.context: Tensor | None = None
        self.waiting: Tensor | None = None

    def forward(self, x: Tensor, mask: None = None, shortcut: Tensor | None = None) -> Tensor:
        if margin := self.conv.reach.frames:
            edge = x.new_zeros(()).expand(len(x), margin, *x.shape[2:])
            x = join_frames(
                [edge if self.context is None else self.context, x, *[edge] * self.last]
            )
            self.context = join_frames([x[:, -2 * margin :]])
        y = self.conv.convolve(x, pad_time=False)
        if shortcut is not None:
            if self.waiting is not None and self.waiting.numel():
                shortcut = join_frames([self.waiting, shortcut])
            self.waiting = join_frames([shortcut[:, y.shape[1] :]])
            shortcut = shortcut[:, : y.shape[1]]
        return self.conv.finish(y, None, shortcut)
