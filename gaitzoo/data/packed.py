"""Opening ``.npy``, ``.npz`` and ``.pkl`` files without running any of their content."""

import codecs
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gaitzoo.errors import ClipError, name_some
from gaitzoo.files import explain_unreadable

MAX_UNPACKED_BYTES = 2**31


def load_packed(path: Path) -> Any:
    """Return the array in a file. A ``.npy`` is memory-mapped, so it may be of any size."""
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r")
        if path.suffix.lower() == ".npz":
            return _only_array(path)
        _check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()
    except ClipError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ClipError(
            f"{path} is empty, cut off or not a plain array: {explain_unreadable(path, error)}"
        ) from error


def _only_array(path: Path) -> np.ndarray:
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    with np.load(path) as arrays:
        if len(arrays) != 1:
            raise ClipError(
                f"{path} holds {len(arrays)} arrays ({name_some(arrays)}); save the masks alone"
            )
        return next(iter(arrays.values()))


def _check_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ClipError(f"{path} is too large: it may hold at most 2 GiB; save it as .npy")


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
