"""Running a module on aligned clips as fast as what is known of it allows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from gaitzoo.errors import unknown
from gaitzoo.layers.frames import LABELS_BELOW, fit_frames
from gaitzoo.models import GaitModel
from gaitzoo.runtime.known import Known
from gaitzoo.runtime.pipeline import Route
from gaitzoo.runtime.rewrite import Rewriter
from gaitzoo.runtime.twins import Target

Precision = Literal["float32", "bfloat16", "float16"]

#: Values that a block takes at once. A CPU is fastest within its cache, a GPU when kept full.
_CPU_VALUES, _GPU_VALUES = 2**21, 2**28
#: Frames of a padded batch on a GPU, and of a long clip's chunks as they enter the stages.
_BATCH_FRAMES = 1024
#: Batches' worth of clips that are sorted by length together, so that little is padding.
_LOOK_AHEAD = 16


class Engine:
    """A module's twin, which shares its tensors and is valid until they change."""

    def __init__(self, model: nn.Module, precision: Precision | None, known: Known) -> None:
        weight = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))
        self.device, self.weights_dtype = weight.device, weight.dtype
        self.stock = known.throughout(model)
        self.dtype = self._choose_dtype(precision)
        rewriter = Rewriter(Target(self.device, self.dtype), known)
        self.twin = rewriter(model)
        self.route = (
            Route(model, rewriter) if isinstance(model, GaitModel) and known(model) else None
        )
        self.values = _CPU_VALUES if self.device.type == "cpu" else _GPU_VALUES

    def __call__(self, clips: Iterator[Tensor]) -> Iterator[Tensor]:
        """Yield the embedding ``[P, D]`` of each aligned uint8 clip, in order."""
        if self.device.type == "cpu" or not self.stock or self.route is None:
            return (self.run([clip])[0] for clip in clips)
        return self.in_batches(clips, _BATCH_FRAMES)

    def in_batches(self, clips: Iterator[Tensor], frames: int) -> Iterator[Tensor]:
        """The same by padded batches of about so many frames, each of clips of similar length."""
        for group in _groups(clips, frames * _LOOK_AHEAD):
            results: dict[int, Tensor] = {}
            waiting = sorted(range(len(group)), key=lambda index: -len(group[index]))
            while waiting:
                size = max(frames // len(group[waiting[0]]), 1)
                batch, waiting = waiting[:size], waiting[size:]
                results.update(zip(batch, self.run([group[i] for i in batch]), strict=True))
            yield from (results[index] for index in range(len(group)))

    def run(self, clips: list[Tensor]) -> Tensor:
        """Embed one clip, or a few short ones as a padded batch: ``[B, P, D]``."""
        batch = pad_sequence(clips, batch_first=True) if len(clips) > 1 else clips[0][None]
        if self.device.type == "cuda":
            batch = batch.pin_memory()
        batch = batch.to(self.device, non_blocking=True)
        with self.computing():
            if len({len(clip) for clip in clips}) > 1:
                return self.checked(self.twin(batch, [len(clip) for clip in clips]))
            # Only the model itself can tell how to scale a clip that is nearly black.
            if self.route is None or len(clips) > 1 or clips[0].numpy().max() < LABELS_BELOW:
                return self.checked(self.twin(batch))
            return self.checked(self._in_chunks(self.route, batch))

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Turn gradients off, and autocast on or off as the precision needs."""
        low = self.dtype != self.weights_dtype
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype if low else None, low):
            yield

    def enter(self, clips: Tensor) -> Tensor:
        """uint8 ``[1, t, H, W]``, cut to the model's width -> the stages' input."""
        scaled = clips.to(torch.promote_types(self.weights_dtype, torch.float32)) / 255
        return scaled.to(self.weights_dtype).reshape(*clips.shape[:4], -1)

    def checked(self, embeddings: Any) -> Tensor:
        embeddings = getattr(embeddings, "embeddings", embeddings)  # As transformers returns them.
        if not isinstance(embeddings, Tensor) or embeddings.ndim != 3:
            found = list(embeddings.shape) if hasattr(embeddings, "shape") else type(embeddings)
            raise ValueError(f"expected the model to return embeddings [B, P, D], got {found}")
        return embeddings.to(self.weights_dtype) if self.dtype != self.weights_dtype else embeddings

    def _in_chunks(self, route: Route, clips: Tensor) -> Tensor:
        model = route.model
        frames, padded = model.frame_rule.select(
            fit_frames(clips, model.input_size, model.in_chans), None
        )
        if padded is not None:
            return model(clips)
        pipeline, length = route.start(self.values), frames.shape[1]
        for start in range(0, length, _BATCH_FRAMES):
            end = min(start + _BATCH_FRAMES, length)
            pipeline.push(self.enter(frames[:, start:end]), length - end)
        return route.finish(pipeline.pooling.result(), clips)

    def _choose_dtype(self, precision: Precision | None) -> torch.dtype:
        if precision not in (None, *get_args(Precision)):
            raise ValueError(unknown("precision", str(precision), get_args(Precision)))
        if self.weights_dtype != torch.float32:
            return self.weights_dtype
        if precision:
            return getattr(torch, precision)
        if torch.is_autocast_enabled(self.device.type):
            return torch.get_autocast_dtype(self.device.type)
        return torch.float16 if self.device.type == "cuda" and self.stock else torch.float32


def _groups(clips: Iterator[Tensor], frames: int) -> Iterator[list[Tensor]]:
    """Group consecutive clips into lists of at least so many frames."""
    group, held = [], 0
    for clip in clips:
        group.append(clip)
        held += len(clip)
        if held >= frames:
            yield group
            group, held = [], 0
    yield group
