"""Decoding the frames of a clip, one at a time, from wherever they are kept."""

import codecs
import os
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from gaitzoo.data.listing import PACKED, locate_clip
from gaitzoo.errors import ClipError, explain

MAX_SIDE = 8192
MAX_FRAMES = 100_000
MAX_PICKLE_BYTES = 2**31
_MAX_CHANNELS = 4
_VIDEOS = {".avi", ".mkv", ".mov", ".mp4", ".webm"}


def raw_frames(source: Any) -> Iterator[np.ndarray | ClipError]:
    """Yield frames ``[H, W]`` or ``[H, W, channels]``; a damaged frame file yields its error."""
    if not isinstance(source, str | os.PathLike):
        yield from _array_frames(source)
        return
    files = locate_clip(Path(source).expanduser())
    _check_count(len(files))
    if files[0].suffix.lower() in _VIDEOS:
        raise ClipError("this is a video; make masks of it first, as examples/from_video.py does")
    if files[0].suffix.lower() in PACKED:
        yield from _array_frames(load_packed(files[0]))
        return
    for path in files:
        try:
            yield from _image_frames(path)
        except ClipError:
            raise
        except Exception as error:  # Image decoders raise many kinds.
            damage = ClipError(f"{path} is empty, cut off or not an image ({type(error).__name__})")
            if len(files) == 1:
                raise damage from error
            yield damage


def load_packed(path: Path) -> Any:
    """Memory-map a ``.npy``, or unpickle a ``.pkl`` without running any of it."""
    if path.suffix.lower() != ".npy" and path.stat().st_size > MAX_PICKLE_BYTES:
        raise ClipError(f"{path} is too large: a pickle may hold at most 2 GiB; save it as .npy")
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r")
        with path.open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ClipError(
            f"{path} is empty, cut off or not a plain array: {explain(error)}"
        ) from error


class _ArrayUnpickler(pickle.Unpickler):
    """Admits numeric NumPy arrays and nothing else that can be called."""

    def find_class(self, module: str, name: str) -> Any:
        admitted = {
            ("numpy", "ndarray"): None,  # Only ever an argument of _reconstruct.
            ("numpy", "dtype"): _numeric_dtype,
            ("numpy", "_reconstruct"): lambda *_: np.empty(0, np.uint8),
            ("numpy", "_frombuffer"): _from_buffer,
            ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin1"),
        }
        key = (module.partition(".")[0], name)
        if key not in admitted:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, and only arrays are admitted"
            )
        return admitted[key]


def _numeric_dtype(name: str, *_: object) -> np.dtype:
    dtype = np.dtype(name, copy=True)
    if dtype.kind not in "biuf":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
    return dtype


def _from_buffer(
    buffer: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any, axes: Any = None
) -> np.ndarray:
    flat = np.frombuffer(buffer, dtype)
    return flat.reshape(shape).transpose(axes) if axes else flat.reshape(shape, order=order)


def _array_frames(clip: Any) -> Iterator[np.ndarray]:
    if hasattr(clip, "detach"):  # A tensor, recognised without importing torch.
        clip = _tensor_to_array(clip)
    if not isinstance(clip, np.ndarray | Sequence):
        raise ClipError(f"expected a path, an array or a list of frames, got {type(clip).__name__}")
    if isinstance(clip, np.ndarray) and clip.ndim not in (3, 4):
        raise ClipError(
            f"expected an array [T, H, W] or [T, H, W, channels], got {list(clip.shape)}"
        )
    _check_count(len(clip))
    for item in clip:
        if isinstance(item, Image.Image):
            item = _pixels(item)
        frame = _tensor_to_array(item) if hasattr(item, "detach") else np.asarray(item)
        if frame.ndim == 3 and len(frame) <= _MAX_CHANNELS < frame.shape[2]:
            frame = np.moveaxis(frame, 0, -1)
        if (
            frame.dtype.kind not in "biuf"
            or frame.ndim not in (2, 3)
            or min(frame.shape[:2]) <= _MAX_CHANNELS
            or not 1 <= np.atleast_3d(frame).shape[2] <= _MAX_CHANNELS
        ):
            raise ClipError(
                f"expected frames of numbers, [H, W] or [H, W, channels], got {frame.dtype} "
                f"{list(frame.shape)}; a clip's first axis is time"
            )
        _check_size(*frame.shape[:2])
        yield frame


def _tensor_to_array(tensor: Any) -> np.ndarray:
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def _image_frames(path: Path) -> Iterator[np.ndarray]:
    try:
        image = Image.open(path)
    except Image.DecompressionBombError:
        raise ClipError(f"{path} is larger than {MAX_SIDE} pixels a side") from None
    with image:
        for count, frame in enumerate(ImageSequence.Iterator(image), start=1):
            _check_count(count)
            _check_size(frame.height, frame.width)
            if frame.format == "JPEG":
                ImageOps.exif_transpose(frame, in_place=True)
            yield _pixels(frame)


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode not in ("1", "L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA")
    return np.asarray(image)


def _check_count(frames: int) -> None:
    if not 0 < frames <= MAX_FRAMES:
        raise ClipError(f"a clip has 1 to {MAX_FRAMES:,} frames, and this has {frames:,}")


def _check_size(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE:
        raise ClipError(f"a frame is at most {MAX_SIDE} pixels a side, and one is {width}x{height}")
