"""A gallery on disk: one safetensors file, with the names in its header."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
import xxhash
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from gaitzoo.errors import GalleryError
from gaitzoo.files import (
    SCRATCH_PREFIX,
    StrPath,
    as_path,
    atomic_file,
    check_version,
    explain_unreadable,
    writing,
)

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
_HEADER, _EMBEDDINGS = "gaitzoo.gallery", "embeddings"


@dataclass(frozen=True)
class Stored:
    """The person of each of the embeddings ``[N, P, D]``, what made them, and the threshold.

    Attributes:
        calibration: the ``rate`` that was asked for, and whether ``strangers`` helped to meet it.
    """

    people: list[str]
    embeddings: Tensor
    threshold: float | None
    weights: dict[str, Any]
    calibration: dict[str, Any] = field(default_factory=dict)

    def header(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "embeddings"}

    def checksum(self) -> str:
        digest = xxhash.xxh3_128(json.dumps(self.header(), sort_keys=True).encode())
        digest.update(self.embeddings.numpy().ravel().data)
        return digest.hexdigest()


@contextmanager
def locked(path: StrPath) -> Iterator[None]:
    """Keep other writers of a gallery waiting. A thread may nest these."""
    real = as_path(path).resolve()
    lock = FileLock(real.with_name(f".{real.name}.lock"), is_singleton=True)
    with writing(path):
        real.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                as_path(lock.lock_file).unlink()
        lock.release()


def exists(path: StrPath) -> bool:
    """Say whether there is a file with anything in it."""
    return as_path(path).exists() and as_path(path).stat().st_size > 0


def write_gallery(path: StrPath, stored: Stored) -> str:
    """Replace a gallery whose lock is held, and return its checksum."""
    real, checksum = as_path(path).resolve(), stored.checksum()
    if real.exists() and real.stat().st_nlink > 1:
        log.warning("%s has other hard links, which keep the people that it had", path)
    for scratch in real.parent.glob(f"{SCRATCH_PREFIX}*"):
        if (scratch / real.name).exists():  # A killed save left a copy, with whoever was in it.
            shutil.rmtree(scratch)
    header = {"format_version": FORMAT_VERSION, **stored.header(), "checksum": checksum}
    with atomic_file(path) as scratch:
        scratch.touch(0o600)
        scratch.write_bytes(save({_EMBEDDINGS: stored.embeddings}, {_HEADER: json.dumps(header)}))
    return checksum


def read_gallery(path: StrPath) -> Stored:
    """Read a gallery, refusing one that is damaged."""
    try:
        with safe_open(as_path(path), "pt") as file:
            header = json.loads((file.metadata() or {}).get(_HEADER, "{}"))
            check_version(header, FORMAT_VERSION)
            with torch.inference_mode(False):
                embeddings = file.get_tensor(_EMBEDDINGS).clone()
        people, threshold, weights = (header[name] for name in ("people", "threshold", "weights"))
        stored = Stored(people, embeddings, threshold, weights, header.get("calibration", {}))
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        cause = explain_unreadable(as_path(path), error)
        raise GalleryError(f"{path} is not a gallery that can be used: {cause}") from error
    if header["format_version"] > 1:
        sound = header.get("checksum") == stored.checksum()
    else:  # It has no checksum, but no model gives zeros, as a failed copy does.
        sound = bool(embeddings.isfinite().all() and embeddings[..., -2:].any(-1).all())
    if not sound or len(embeddings) != len(stored.people):
        raise GalleryError(f"{path} is damaged: its embeddings are not those that were saved")
    return stored
