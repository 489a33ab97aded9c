"""Enrolled people, and looking a walker up among them."""

import logging
import math
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from gaitzoo.data.sources import ClipSource, split_clips
from gaitzoo.distances import distance
from gaitzoo.errors import GalleryError, name_some
from gaitzoo.files import StrPath, as_path
from gaitzoo.inference import calibration, gallery_file
from gaitzoo.inference.entries import Entries
from gaitzoo.inference.identity import check_weights, describe_weights
from gaitzoo.runtime import Embedder, OnnxModel
from gaitzoo.runtime.footage import OneWalker

log = logging.getLogger(__name__)

Verdict = Literal["match", "unknown", "uncalibrated", "too short"]
Model = nn.Module | OnnxModel | Embedder

#: Fewer frames than this say nothing, and fewer than about a step cannot rule anybody out.
FEWEST_FRAMES, STEP_FRAMES = 6, 15
_ENOUGH_TRIALS = 2000


@dataclass(frozen=True)
class Match:
    """A person, and the distance to the nearest of their enrolled clips."""

    person: str
    distance: float


@dataclass(frozen=True)
class Identification:
    """The nearest people. ``person`` is the first if the verdict is a match, and else None."""

    person: str | None
    ranking: tuple[Match, ...]
    verdict: Verdict


@dataclass(frozen=True)
class Verification:
    """``accepted`` is None if the gallery cannot tell. As a condition, this is true if accepted."""

    accepted: bool | None
    distance: float
    verdict: Verdict

    def __bool__(self) -> bool:
        return bool(self.accepted)


class Gallery:
    """People's embeddings, tied to the weights that made them. Threads may share one.

    It only ranks until ``calibrate`` has set a threshold: there is no sensible default for one.

    Attributes:
        false_accept_rate: the one last asked for, which it meets again after every change.
    """

    false_accept_rate: float | None
    _entries: Entries
    _threshold: float | None
    _strangers: Tensor | None
    _had_strangers: bool
    _changes: set[str]
    _lock: threading.RLock

    def __init__(self, model: Model) -> None:
        embedder = Embedder.of(model)
        shape = getattr(embedder.model, "embedding_shape", None)
        empty = torch.empty(0, *(shape or embedder.sample_embedding.shape[1:]))
        self._open(
            model, embedder, gallery_file.Stored([], empty, None, describe_weights(embedder))
        )

    def __len__(self) -> int:
        """Count the enrolled clips."""
        with self._lock:
            return len(self._entries)

    @property
    def people(self) -> list[str]:
        with self._lock:
            return list(self._entries.codes)

    def clip_counts(self) -> dict[str, int]:
        """Count each person's clips."""
        with self._lock:
            return dict(zip(self.people, np.bincount(self._entries.owners).tolist(), strict=True))

    @property
    def embedder(self) -> Embedder:
        if self._embedder is None:
            raise GalleryError("this gallery was loaded without its model, so it cannot read clips")
        return self._embedder

    @property
    def threshold(self) -> float | None:
        """The distance under which a walker is accepted; None without calibration."""
        with self._lock:
            if self._changes:
                self._recalibrate()
            return self._threshold

    def add(self, person: str, clips: ClipSource | Iterable[ClipSource]) -> None:
        """Enrol one clip or several, as for ``embed``. If any cannot be used, none is added."""
        embeddings, lengths = self._embed(clips)
        if not lengths:
            raise GalleryError(f"no clips were given for {person!r}; does the pattern match any?")
        if min(lengths) < FEWEST_FRAMES:
            raise GalleryError(
                f"a clip of {person!r} has {min(lengths)} frame(s); a walk needs {FEWEST_FRAMES}"
            )
        self.add_embeddings(person, embeddings)

    def add_embeddings(self, people: str | Sequence[str], embeddings: Tensor | np.ndarray) -> None:
        """Enrol this model's embeddings ``[N, P, D]``, given one person or the person of each.

        A walk that its person has already is skipped, and one that another person has is refused.
        """
        checked = self._checked(embeddings)
        names = [people] * len(checked) if isinstance(people, str) else list(people)
        if len(names) != len(checked) or not all(isinstance(name, str) and name for name in names):
            raise GalleryError(f"expected a name, as text, for each of {len(checked)} clips")
        with self._lock:
            if added := self._entries.add([str(name) for name in names], checked):
                self._changes.add("added")
        if added < len(names):
            log.warning("%d clip(s) were enrolled already", len(names) - added)

    def remove(self, person: str) -> None:
        """Forget a person. Save again to take them out of a file."""
        with self._lock:
            self._entries = self._entries.without(person)
            self._removed.add(person)
            self._changes.add("removed")

    def calibrate(
        self, false_accept_rate: float = 0.01, strangers: Iterable[ClipSource] = ()
    ) -> float:
        """Set and return a threshold that accepts, on average, at most this share of strangers.

        It is estimated from the distances between enrolled people, and from any clips of
        ``strangers``, one a person. It holds as far as future strangers are like these.
        """
        if not 0 < false_accept_rate < 1:
            raise GalleryError(f"the rate is a fraction between 0 and 1, got {false_accept_rate}")
        clips = list(split_clips(strangers))
        outsiders = self._embed(clips)[0] if clips else None
        with self._lock:
            self._threshold = threshold = self._fit_threshold(false_accept_rate, outsiders)
            self.false_accept_rate, self._strangers = float(false_accept_rate), outsiders
            self._had_strangers, self._changes = outsiders is not None, set()
            return threshold

    def identify(self, clip: ClipSource, k: int = 5) -> Identification:
        """Rank the ``k`` nearest people to one clip."""
        if getattr(clip, "too_short", False):
            return Identification(None, (), "too short")
        embedding, lengths = self._embed([clip], single=True)
        return self.search(embedding, k, lengths)[0]

    def search(
        self, embeddings: Tensor | np.ndarray, k: int = 5, lengths: Sequence[int] | None = None
    ) -> list[Identification]:
        """``identify`` for embeddings ``[N, P, D]``. ``lengths`` count their clips' frames."""
        probes = self._checked(embeddings)
        if k < 1:
            raise GalleryError(f"k must be at least 1, got {k}")
        with self._lock:
            names, limit = self.people, self.threshold
            nearest = [
                block.topk(min(k, len(names)), largest=False)
                for block in self._entries.to_people(probes)
            ]
        distances, codes = (torch.cat(column).tolist() for column in zip(*nearest, strict=True))
        results = []
        for index, row in enumerate(zip(codes, distances, strict=True)):
            ranking = tuple(Match(names[code], apart) for code, apart in zip(*row, strict=True))
            frames = STEP_FRAMES if lengths is None else lengths[index]
            verdict = _verdict(ranking[0].distance, limit, frames)
            person = ranking[0].person if verdict == "match" else None
            results.append(Identification(person, ranking, verdict))
        return results

    def verify(self, clip: ClipSource, person: str) -> Verification:
        """Say whether a clip shows this person, by the same threshold as ``identify``."""
        if getattr(clip, "too_short", False):
            return Verification(None, math.nan, "too short")
        embedding, (frames,) = self._embed([clip], single=True)
        with self._lock:
            own = self._entries.embeddings[self._entries.rows_of(person)]
            verdict = _verdict(
                apart := float(distance(embedding, own).min()), self.threshold, frames
            )
        return Verification({"match": True, "unknown": False}.get(verdict), apart, verdict)

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write a file that only its owner can read, replacing an earlier gallery in one step.

        Unless told to ``overwrite``, it refuses to undo what was saved since this gallery was
        loaded, and to drop people that were not removed from this one.
        """
        real = as_path(path).resolve()
        with gallery_file.locked(path), self._lock:
            if gallery_file.exists(path):
                earlier = gallery_file.read_gallery(path)
                if not overwrite:
                    self._check_replaceable(earlier, path, self._checksums.get(real))
            entries = self._entries
            how = {"rate": self.false_accept_rate, "strangers": self._had_strangers}
            stored = gallery_file.Stored(
                entries.people, entries.embeddings, self.threshold, self._weights, how
            )
            self._checksums[real] = gallery_file.write_gallery(path, stored)

    @classmethod
    def load(cls, path: StrPath, model: Model | None = None) -> Self:
        """Open a saved gallery, refusing any other weights than those that made it.

        Without a model it can list, remove, calibrate and search, but cannot read clips.
        """
        stored, gallery = gallery_file.read_gallery(path), cls.__new__(cls)
        embedder = None if model is None else Embedder.of(model)
        if embedder:
            check_weights(stored.weights, describe_weights(embedder), path)
        gallery._open(model, embedder, stored)
        gallery._checksums[as_path(path).resolve()] = stored.checksum()
        return gallery

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def _open(
        self, model: Model | None, embedder: Embedder | None, stored: gallery_file.Stored
    ) -> None:
        self.model, self._embedder, self._weights = model, embedder, stored.weights
        self._entries, self._threshold = Entries(stored.people, stored.embeddings), stored.threshold
        self.false_accept_rate = stored.calibration.get("rate")
        # Strangers have not agreed to be kept, so their embeddings never reach a file.
        self._strangers = None
        self._had_strangers = stored.calibration.get("strangers", False)
        self._changes = set()
        self._removed: set[str] = set()
        self._checksums: dict[Path, str] = {}
        self._lock = threading.RLock()

    def _embed(self, clips: Any, single: bool = False) -> tuple[Tensor, list[int]]:
        reading, lengths = self.embedder.preprocessing, []

        def read(source: ClipSource) -> np.ndarray:
            lengths.append(len(clip := reading.read(OneWalker()(source))))
            return clip

        sources = clips if single else split_clips(clips, reading.channels)
        return self._checked(self.embedder.embed_aligned(map(read, sources))), lengths

    def _checked(self, embeddings: Tensor | np.ndarray) -> Tensor:
        if not isinstance(embeddings, Tensor):
            embeddings = torch.from_numpy(np.array(embeddings, np.float32))
        if embeddings.shape[1:] != (shape := self._entries.embeddings.shape[1:]):
            raise GalleryError(
                f"expected embeddings [N, {shape[0]}, {shape[1]}], got {list(embeddings.shape)}"
            )
        embeddings = embeddings.detach().float().cpu()
        if not embeddings.sum().isfinite():
            raise GalleryError("the embeddings hold NaN or infinity")
        return embeddings

    def _fit_threshold(self, rate: float, strangers: Tensor | None) -> float:
        entries, outsiders = self._entries, 0 if strangers is None else len(strangers)
        if not len(entries):
            raise GalleryError("nobody is enrolled")
        calibration.check_supported(rate, len(entries), len(entries.codes), outsiders)
        step = max(len(entries) // max(_ENOUGH_TRIALS, math.ceil(10 / rate)), 1)
        rows = slice(None, None if len(entries.codes) > 1 else 0, step)
        probes = torch.cat([entries.embeddings[rows], *([] if strangers is None else [strangers])])
        owners = torch.tensor([*entries.owners[rows], *range(-outsiders, 0)])
        found, start = [], 0
        for block in entries.to_people(probes):
            own = owners[start : (start := start + len(block)), None] == torch.arange(
                block.shape[1]
            )
            found.append(block.masked_fill_(own, torch.inf).min(1))
        distances, nearest = (torch.cat(column).numpy() for column in zip(*found, strict=True))
        trials = calibration.Trials(owners.numpy(), nearest, distances)
        return calibration.threshold(trials, rate, self.people)

    def _recalibrate(self) -> None:
        changes, self._changes, before = self._changes, set(), self._threshold
        if self.false_accept_rate is None and before is None:
            return
        try:
            if self.false_accept_rate is None:
                raise GalleryError("its file does not record a rate, so calibrate it again")
            self._threshold = self._fit_threshold(self.false_accept_rate, self._strangers)
        except GalleryError as error:
            if "added" in changes:  # Fewer people accept fewer strangers, so then it still holds.
                self._threshold = None
                log.warning("the gallery has grown, and has no threshold now: %s", error)
        if self._had_strangers and self._strangers is None and self._threshold and before:
            self._threshold = min(self._threshold, before)

    def _check_replaceable(
        self, earlier: gallery_file.Stored, path: StrPath, checksum: str | None
    ) -> None:
        if checksum not in (None, earlier.checksum()):
            raise GalleryError(
                f"{path} has changed since this gallery read or wrote it; load it again, and "
                "repeat your change"
            )
        if lost := sorted(set(earlier.people) - set(self.people) - self._removed):
            raise GalleryError(
                f"{path} holds people that this gallery lacks ({name_some(lost)}); load it and add "
                "to it, or pass overwrite=True"
            )


def _verdict(apart: float, threshold: float | None, frames: int) -> Verdict:
    if frames < FEWEST_FRAMES:
        return "too short"
    if threshold is None:
        return "uncalibrated"
    if apart < threshold:
        return "match"
    return "unknown" if frames >= STEP_FRAMES else "too short"
