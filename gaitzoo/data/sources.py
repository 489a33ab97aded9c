"""Decoding the frames of a clip, one at a time, from wherever they are kept."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Union

import numpy as np
from PIL import Image, ImageOps

from gaitzoo.data.listing import IMAGES, NOT_YET_MASKS, PACKED, is_still, locate_clip, numeric_order
from gaitzoo.data.packed import load_packed
from gaitzoo.errors import ClipError
from gaitzoo.files import StrPath, as_path

if TYPE_CHECKING:
    from torch import Tensor


class Tracked(Protocol):
    """A track from a video."""

    def silhouettes(self) -> np.ndarray: ...


ClipSource = Union[StrPath, np.ndarray, "Tensor", Sequence[Any], Tracked]

MAX_SIDE = 8192
MAX_FRAMES = 100_000
MAX_CHANNELS = 4


class DamagedFrameError(ClipError):
    """One file of a clip's many that cannot be decoded."""


class Frames(NamedTuple):
    """``read(index)`` decodes one of ``length`` frames as ``[H, W]`` or ``[H, W, channels]``."""

    length: int
    read: Callable[[int], np.ndarray]


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def split_clips(clips: Any, channels: int = 1) -> Iterable[ClipSource]:
    """Take one clip or several, and return several. Loose frames are one clip, not one each."""
    if (
        is_path(clips)
        or hasattr(clips, "silhouettes")
        or (hasattr(clips, "ndim") and _is_one_clip(clips, channels))
    ):
        return [clips]
    if hasattr(clips, "ndim"):
        return clips
    rest = iter(clips)
    if (first := next(rest, None)) is None:
        return []
    if _is_frame(first):
        return [[first, *rest]]
    if is_path(first):
        return _gather_frame_files([first, *rest])
    return clips if isinstance(clips, Sequence) else chain([first], rest)


@contextmanager
def open_frames(source: Any) -> Iterator[Frames]:
    """Open a folder, a file, an array, or a list of frames or of their files."""
    if hasattr(source, "silhouettes"):
        source = source.silhouettes()
    if isinstance(source, Iterator):
        source = list(source)
    if is_path(source):
        files = locate_clip(as_path(source))
    elif isinstance(source, list | tuple) and source and all(map(is_path, source)):
        files = [as_path(name) for name in numeric_order(map(os.fspath, source))]
    else:
        yield _array_frames(source)
        return
    first = files[0]
    if len(files) > 1:
        yield _frames(len(files), lambda index: _read_frame_file(files[index]))
    elif advice := NOT_YET_MASKS.get(first.suffix.lower()):
        raise ClipError(f"this is {advice}")
    elif first.suffix.lower() in PACKED:
        yield _array_frames(load_packed(first))
    else:
        with ExitStack() as stack:
            with _decoding(first):
                image = stack.enter_context(_opened(first))
            yield _image_frames(image, first)


def _is_one_clip(array: Any, channels: int) -> bool:
    """Tell ``[T, H, W]``, with or without a channel axis, from a batch ``[N, T, H, W]``."""
    if array.ndim != 4:
        return array.ndim < 4
    repeated_grey = 1 < array.shape[1] <= 3 < len(array) and (array[:, :1] == array).all()
    return array.shape[3] <= MAX_CHANNELS or array.shape[1] == channels or bool(repeated_grey)


def _is_frame(item: Any) -> bool:
    if isinstance(item, Image.Image):
        return not getattr(item, "is_animated", False)
    shape: tuple[int, ...] = getattr(item, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= MAX_CHANNELS)


def _gather_frame_files(sources: list[Any]) -> list[ClipSource]:
    """Make one clip of the still pictures in each folder, as from a glob over frames."""
    clips: list[ClipSource] = []
    stills: dict[Path, list[StrPath]] = {}
    for source in sources:
        path = as_path(source) if is_path(source) else None
        if path is None or path.suffix.lower() not in IMAGES or not is_still(path):
            clips.append(source)
        elif path.parent in stills:
            stills[path.parent].append(source)
        else:
            clips.append(stills.setdefault(path.parent, [source]))
    return clips


def _frames(length: int, read: Callable[[int], np.ndarray]) -> Frames:
    if not 0 < length <= MAX_FRAMES:
        raise ClipError(f"a clip has 1 to {MAX_FRAMES:,} frames, and this has {length:,}")
    return Frames(length, read)


def _array_frames(clip: Any) -> Frames:
    if isinstance(clip, Image.Image):
        return _image_frames(clip, "the image")
    if hasattr(clip, "detach"):  # A tensor, recognised without importing torch.
        clip = _tensor_to_array(clip)
    if not isinstance(clip, np.ndarray | Sequence):
        raise ClipError(f"expected a path, an array or a list of frames, got {type(clip).__name__}")
    if isinstance(clip, np.ndarray) and clip.ndim not in (3, 4):
        raise ClipError(
            f"expected an array [T, H, W] or [T, H, W, channels], got {list(clip.shape)}"
        )
    return _frames(len(clip), lambda index: as_frame(clip[index]))


def as_frame(item: Any) -> np.ndarray:
    """Check a picture, array or tensor, and return it as ``[H, W]`` or ``[H, W, channels]``."""
    if isinstance(item, Image.Image):
        return _pixels(item)
    frame = _tensor_to_array(item) if hasattr(item, "detach") else np.asarray(item)
    if frame.ndim == 3 and len(frame) <= MAX_CHANNELS < frame.shape[2]:
        frame = np.moveaxis(frame, 0, -1)
    if (
        frame.dtype.kind not in "biuf"
        or frame.ndim not in (2, 3)
        or min(frame.shape[:2]) <= MAX_CHANNELS
        or (frame.ndim == 3 and not 1 <= frame.shape[2] <= MAX_CHANNELS)
    ):
        raise ClipError(
            f"expected frames of numbers, [H, W] or [H, W, channels], got {frame.dtype} "
            f"{list(frame.shape)}; a clip's first axis is time"
        )
    _check_size(*frame.shape[:2])
    return frame


def _tensor_to_array(tensor: Any) -> np.ndarray:
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


@contextmanager
def _decoding(name: object, error_type: type[ClipError] = ClipError) -> Iterator[None]:
    try:
        yield
    except ClipError:
        raise
    except Image.DecompressionBombError:
        raise ClipError(f"{name} is larger than {MAX_SIDE} pixels a side") from None
    except (FileNotFoundError, PermissionError) as error:
        raise error_type(f"{name} cannot be opened: {error.strerror}") from error
    except Exception as error:  # Image decoders raise many kinds.
        kind = type(error).__name__
        raise error_type(f"{name} is empty, cut off or not an image ({kind})") from error


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    # Given a name, Pillow before 13.1 maps the file into memory and scrambles a rotated TIFF.
    with path.open("rb") as file, Image.open(file) as image:
        yield image


def _read_frame_file(path: Path) -> np.ndarray:
    with _decoding(path, DamagedFrameError), _opened(path) as image:
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise ClipError(f"{path} is an animation among single frames; move one or the other")
        return _pixels(image)


def _image_frames(image: Any, name: object) -> Frames:
    def read(index: int) -> np.ndarray:
        with _decoding(name):
            image.seek(index)
            return _pixels(image)

    with _decoding(name):
        # Pillow takes a GIF that is cut off between two frames for a shorter one.
        if image.format == "GIF" and isinstance(name, Path) and not _ends_whole(name):
            raise EOFError
        return _frames(getattr(image, "n_frames", 1), read)


def _ends_whole(gif: Path) -> bool:
    with gif.open("rb") as file:
        file.seek(max(gif.stat().st_size - 1024, 0))
        return file.read().rstrip(b"\0\r\n").endswith(b";")


def _pixels(image: Image.Image) -> np.ndarray:
    _check_size(image.height, image.width)
    image.load()
    if "exif" in image.info:
        image = ImageOps.exif_transpose(image)
    if image.mode not in ("1", "L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA")
    return np.asarray(image)


def _check_size(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE:
        raise ClipError(f"a frame is at most {MAX_SIDE} pixels a side, and one is {width}x{height}")
