"""``Embedder`` and ``embed``: clips in, part embeddings out."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from gaitzoo.data.clip import Alignment, Preprocessing
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.sources import ClipSource, split_clips
from gaitzoo.errors import WeightsError
from gaitzoo.models import GaitModel
from gaitzoo.models.stock import evaluating, own_attributes
from gaitzoo.progress import progress_bar
from gaitzoo.provenance import Provenance
from gaitzoo.runtime.engine import Engine, Precision
from gaitzoo.runtime.footage import OneWalker
from gaitzoo.runtime.known import Known
from gaitzoo.runtime.onnx.session import OnnxModel
from gaitzoo.runtime.snapshot import snapshot
from gaitzoo.runtime.stream import Stream
from gaitzoo.zoo.tensors import fingerprint, without_wrappers

Clips = ClipSource | Iterable[ClipSource] | GaitDataset


class Embedder:
    """A model prepared once for embedding, on a snapshot of its weights. Threads may share it.

    Args:
        model: any module from uint8 clips ``[B, T, H, W]`` to ``[B, P, D]``, or an ONNX model.
        precision: of convolutions and linear layers. The default is that of a surrounding
            ``torch.autocast``; without one, float16 on CUDA for a model made of known blocks, and
            else the weights' own.

    Attributes:
        model: the snapshot.
        preprocessing: how clips are read, which follows the model's size and training data.
    """

    def __init__(self, model: nn.Module | OnnxModel, precision: Precision | None = None) -> None:
        if not isinstance(model, OnnxModel):
            model = snapshot(without_wrappers(model)).eval()
        self._set_up(model, precision, None)

    @classmethod
    def of(cls, model: "nn.Module | OnnxModel | Embedder") -> "Embedder":
        """Return an embedder as it is, or make one for a model."""
        return model if isinstance(model, Embedder) else cls(model)

    def __call__(
        self, clips: Clips, *, alignment: Alignment | None = None, progress: bool | None = None
    ) -> Tensor:
        """As ``gaitzoo.embed``: N clips -> ``[N, P, D]``."""
        reading = self.reading(alignment)
        if isinstance(clips, GaitDataset):
            dataset = clips.read_by(reading)
            aligned = (dataset.read(index, Omissions()) for index in range(len(dataset)))
            return self.embed_aligned(aligned, len(dataset), progress)
        sources = split_clips(clips, reading.channels)
        total = len(sources) if isinstance(sources, Sized) else None
        return self.embed_aligned(map(reading.read, map(OneWalker(), sources)), total, progress)

    def stream(self, last: int | None = None) -> Stream:
        """Follow one walker whose masks come one by one; with ``last``, only so many count."""
        return Stream(self.preprocessing, self.embed_aligned, self._engine, last)

    def reading(self, alignment: Alignment | None = None) -> Preprocessing:
        """Return ``preprocessing``, with another alignment if one is named."""
        if alignment is None:
            return self.preprocessing
        return replace(self.preprocessing, alignment=alignment, area=False)

    def embed_readable[T](
        self, items: Sequence[T], read: Callable[[T], np.ndarray | None], progress: bool | None
    ) -> tuple[dict[T, int], Tensor]:
        """Embed the items for which ``read`` gives an aligned clip. Also return their lengths."""
        kept: dict[T, int] = {}

        def clips() -> Iterator[np.ndarray]:
            for item in items:
                if (frames := read(item)) is not None:
                    kept[item] = len(frames)
                    yield frames

        return kept, self.embed_aligned(clips(), len(items), progress)

    def embed_aligned(
        self, clips: Iterable[np.ndarray], total: int | None = 1, progress: bool | None = False
    ) -> Tensor:
        """Embed about ``total`` aligned uint8 clips ``[T, H, W]`` as they are."""
        tensors = (torch.from_numpy(np.require(clip, requirements=["C", "W"])) for clip in clips)
        if self._engine is None:
            results: Iterator[Tensor] = (self.model(clip[None])[0] for clip in tensors)
        else:
            results = self._engine(tensors)
        out, count = None, 0
        for count, embedding in enumerate(progress_bar(results, "embedding", total, progress), 1):
            # Filled in place, since stacking would hold a large test set's embeddings twice.
            if out is None:
                out = embedding.new_empty(total or 16, *embedding.shape)
            if count > len(out):
                out = torch.cat([out, torch.empty_like(out)])
            out[count - 1] = embedding
        if out is None:
            return self.sample_embedding[:0]
        if not out[:count].sum(dtype=torch.float64 if out.is_cpu else torch.float32).isfinite():
            raise WeightsError(
                "the model returned NaN or infinity: its weights are broken, or too large for "
                "this precision"
            )
        return out[:count]

    @cached_property
    def sample_embedding(self) -> Tensor:
        """``[1, P, D]`` for a fixed, drawn clip. It tells this model from any other."""
        return self.embed_aligned([sample_clip(self.preprocessing.frame_shape)])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.precision)  # Packed weights cannot be copied.

    def _set_up(
        self, model: nn.Module | OnnxModel, precision: Precision | None, engine: Engine | None
    ) -> Self:
        self.model, self.precision = model, precision
        if isinstance(model, OnnxModel) and precision not in (None, "float32"):
            raise ValueError("an exported file runs in the precision that it was exported in")
        if engine is None and not isinstance(model, OnnxModel):
            engine = Engine(model, precision, Known())
        self._engine = engine
        inner = described_model(model)
        self.provenance: Provenance = getattr(inner, "provenance", Provenance())
        self.preprocessing = preprocessing_for(inner)
        return self


def embed(
    model: nn.Module | OnnxModel | Embedder,
    clips: Clips,
    *,
    alignment: Alignment | None = None,
    precision: Precision | None = None,
    progress: bool | None = None,
) -> Tensor:
    """Embed N clips, in order: ``[N, P, D]`` on the model's device.

    This equals ``model.eval()(read_clip(clip)[None])`` for each, only faster and in bounded
    memory. The model's mode and weights are left as they were. Each call checks whether the
    weights have changed, which an ``Embedder`` need not.

    Args:
        model, precision: as for ``Embedder``.
        clips: whatever ``read_clip`` takes, alone or in any iterable; or a ``GaitDataset``. A track
            is a clip too, and so is a video of one walker.
        alignment: as for ``read_clip``. The default suits the model's weights.
        progress: show a bar; the default is yes on a terminal.
    """
    if isinstance(model, Embedder | OnnxModel):
        ready = model if isinstance(model, Embedder) else Embedder(model, precision)
        return ready(clips, alignment=alignment, progress=progress)
    model, known = without_wrappers(model), Known()
    embedder = Embedder.__new__(Embedder)
    if known.throughout(model):
        embedder._set_up(model, precision, _cached_engine(model, precision, known))
        return embedder(clips, alignment=alignment, progress=progress)
    with evaluating(model):
        return embedder._set_up(model, precision, None)(
            clips, alignment=alignment, progress=progress
        )


def described_model(model: nn.Module | OnnxModel) -> Any:
    """Return the gaitzoo model that a module is or wraps, which knows its input and origin."""
    held = model.modules() if isinstance(model, nn.Module) else ()
    found = (getattr(module, "gait_model", module) for module in held)
    return next((module for module in found if isinstance(module, GaitModel)), model)


def preprocessing_for(model: Any) -> Preprocessing:
    """Read masks at a model's size, and shrink them as its training data was."""
    height, width = getattr(model, "input_size", (64, 64))
    area = getattr(model, "provenance", Provenance()).alignment == "area"
    return Preprocessing("clean", (height, max(height, width)), getattr(model, "in_chans", 1), area)


def sample_clip(frame_shape: tuple[int, ...], frames: int = 6) -> np.ndarray:
    """Draw a swaying, striped figure. Galleries store its embedding, so it must never change."""
    time, row, column = np.ogrid[:frames, : frame_shape[0], : frame_shape[1]]
    across = np.abs(column - frame_shape[1] // 2 - (row * (time - 2)) // 16)
    clip = (255 * (across < 4 + (row // 4 + time) % 7)).astype(np.uint8)
    return clip if len(frame_shape) == 2 else np.repeat(clip[..., None], frame_shape[2], 3)


#: The last engine of each model, under all that it was made from.
_ENGINES: WeakKeyDictionary[nn.Module, tuple[object, Engine]] = WeakKeyDictionary()


def _cached_engine(model: nn.Module, precision: Precision | None, known: Known) -> Engine:
    modules: list[tuple[Any, ...]] = []
    tensors: dict[str, Tensor] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if name.startswith("language.model"):  # It is not rewritten, and is large.
            modules.append((name, id(module), {}))
            continue
        settings = {k: v for k, v in own_attributes(module).items() if not hasattr(v, "shape")}
        modules.append((name, type(module), settings))
        held = module._parameters | module._buffers
        tensors |= {f"{name}.{key}": value for key, value in held.items() if value is not None}
    device = next(iter(tensors.values()), torch.empty(0)).device.type
    if device != "cpu":  # Folding there is quicker than fetching the weights to hash them.
        return Engine(model, precision, known)
    autocast = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
    # By content, since version counters miss writes to ``.data``.
    key = (precision, autocast, modules, list(map(id, tensors.values())), fingerprint(tensors))
    if (cached := _ENGINES.get(model)) is None or cached[0] != key:
        cached = _ENGINES[model] = key, Engine(model, precision, known)
    return cached[1]
