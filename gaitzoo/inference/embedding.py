"""``embed``: clips in, part embeddings out."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from gaitzoo.data.clip import Alignment, ClipSource, read_clip
from gaitzoo.inference.onnx.runtime import OnnxModel
from gaitzoo.inference.pieces import run_in_pieces
from gaitzoo.inference.tuning import FoldedConv, tune
from gaitzoo.models import GaitModel
from gaitzoo.progress import progress_bar
from gaitzoo.zoo.tensors import unwrap

T = TypeVar("T")

#: Frames run at once. A CPU is fastest while they fit its cache, a GPU when it is kept full.
_CPU_FRAMES, _GPU_FRAMES = 32, 1024
#: A model with small feature maps takes more frames, up to this many values of its first map.
_CPU_VALUES = 3 * 2**19
#: Batches' worth of clips that are sorted by length together, so that little is padding.
_LOOK_AHEAD = 16


def embed(
    model: nn.Module | OnnxModel,
    clips: Iterable[ClipSource],
    *,
    alignment: Alignment = "clean",
    progress: bool | None = None,
) -> Tensor:
    """Embed N clips, in order: ``[N, P, D]`` on the model's device.

    This equals ``model.eval()(read_clip(clip)[None])`` for each, only faster and in bounded
    memory. The model's mode and weights are left as they were.

    Args:
        model: from ``create_model`` or ``load_onnx``.
        clips: anything that ``read_clip`` takes, in a list or any other iterable.
        alignment: as for ``read_clip``.
        progress: show a bar; the default is yes on a terminal.
    """
    if isinstance(clips, str | os.PathLike) or getattr(clips, "ndim", None) == 3:
        clips = [clips]  # type: ignore[list-item]
    total = len(clips) if isinstance(clips, Sized) else None
    aligned = (read_clip(clip, alignment=alignment) for clip in clips)
    return embed_aligned(model, aligned, total, progress)


def embed_readable(
    model: nn.Module | OnnxModel,
    items: Sequence[T],
    read: Callable[[T], np.ndarray | None],
    progress: bool | None,
) -> tuple[list[T], Tensor]:
    """Return the items for which ``read`` gives an aligned clip, and their embeddings."""
    kept: list[T] = []

    def clips() -> Iterator[Tensor]:
        for item in items:
            if (frames := read(item)) is not None:
                kept.append(item)
                yield torch.from_numpy(np.array(frames))

    return kept, embed_aligned(model, clips(), len(items), progress)


@torch.no_grad()
def embed_aligned(
    model: nn.Module | OnnxModel, clips: Iterator[Tensor], total: int | None, progress: bool | None
) -> Tensor:
    """Embed about ``total`` aligned clips ``[T, 64, W]`` without looking at their values."""
    if isinstance(model, OnnxModel):
        empty = torch.empty(0, *model.embedding_shape)
        results: Iterator[Tensor] = (model(clip[None])[0] for clip in clips)
    else:
        tuned = tune(unwrap(model))
        empty = tuned.head.fc.weight.new_empty(0, *tuned.embedding_shape)
        results = _in_batches(tuned, clips, empty.device)
    # Filled in place, since stacking would hold a large test set's embeddings twice.
    out, count = empty.new_empty(total or 16, *empty.shape[1:]), 0
    for count, embedding in enumerate(progress_bar(results, "embedding", total, progress), start=1):
        if count > len(out):
            out = torch.cat([out, torch.empty_like(out)])
        out[count - 1] = embedding
    return out[:count]


def _in_batches(
    model: GaitModel, clips: Iterator[Tensor], device: torch.device
) -> Iterator[Tensor]:
    budget = _cpu_frames(model) if device.type == "cpu" else _GPU_FRAMES
    for group in _runs(clips, budget * (1 if device.type == "cpu" else _LOOK_AHEAD)):
        results: dict[int, Tensor] = {}
        waiting = sorted(range(len(group)), key=lambda index: -len(group[index]))
        while waiting:
            size = max(budget // len(group[waiting[0]]), 1)
            batch, waiting = waiting[:size], waiting[size:]
            embeddings = _run(model, [group[index] for index in batch], device, budget)
            results.update(zip(batch, embeddings, strict=True))
        yield from (results[index] for index in range(len(group)))


def _cpu_frames(model: GaitModel) -> int:
    first = next(model.stages.blocks())
    if not isinstance(first, FoldedConv):
        return _CPU_FRAMES
    values = first.out_channels * math.prod(model.input_size) // math.prod(first.stride)
    return _CPU_FRAMES * min(max(_CPU_VALUES // values // _CPU_FRAMES, 1), 8)


def _runs(clips: Iterator[Tensor], frames: int) -> Iterator[list[Tensor]]:
    """Group consecutive clips into lists of at least so many frames."""
    group, held = [], 0
    for clip in clips:
        group.append(clip)
        held += len(clip)
        if held >= frames:
            yield group
            group, held = [], 0
    yield group


def _run(model: GaitModel, clips: list[Tensor], device: torch.device, budget: int) -> Tensor:
    lengths = [len(clip) for clip in clips]
    batch = (pad_sequence(clips, batch_first=True) if len(clips) > 1 else clips[0][None]).to(device)
    if len(clips) == 1 and lengths[0] > budget // 4:
        return model.head(
            model.pool_in_pieces(
                batch, partial(run_in_pieces, frames=budget, dtype=model.head.fc.weight.dtype)
            )
        )
    return model(batch, lengths if len(set(lengths)) > 1 else None)
