"""Enrolled people, and looking a walker up among them."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from gaitzoo.data.clip import ClipSource
from gaitzoo.distances import distance
from gaitzoo.errors import GalleryError
from gaitzoo.files import StrPath
from gaitzoo.inference.embedding import embed
from gaitzoo.inference.gallery_file import (
    Stored,
    check_weights,
    describe_weights,
    read_gallery,
    write_gallery,
)
from gaitzoo.inference.onnx.runtime import OnnxModel

log = logging.getLogger(__name__)

_DISTANCES_AT_ONCE = 2**22
_ENOUGH_TRIALS = 2000


@dataclass(frozen=True)
class Match:
    """A person, and the distance to the nearest of their enrolled clips."""

    person: str
    distance: float


@dataclass(frozen=True)
class Identification:
    """The nearest people. ``person`` is None for a stranger, and always without calibration."""

    person: str | None
    ranking: tuple[Match, ...]


@dataclass(frozen=True)
class Verification:
    """``accepted`` is None without calibration. As a condition, this is true only if accepted."""

    accepted: bool | None
    distance: float

    def __bool__(self) -> bool:
        return bool(self.accepted)


class Gallery:
    """People's embeddings, tied to the weights that made them.

    It only ranks until ``calibrate`` has set a threshold: there is no sensible default for one.
    """

    _codes: dict[str, int]
    _owners: list[int]
    _room: Tensor  # The embeddings, followed by spare rows.

    def __init__(self, model: nn.Module | OnnxModel) -> None:
        self.model = model
        self.threshold: float | None = None
        self._weights = describe_weights(model)
        self._hold([], embed(model, []).float().cpu())

    def __len__(self) -> int:
        """Count the enrolled clips."""
        return len(self._owners)

    @property
    def people(self) -> list[str]:
        return list(self._codes)

    def add(self, person: str, clips: ClipSource | Iterable[ClipSource]) -> None:
        """Enrol one clip or several, as for ``embed``. If any is unreadable, none is added."""
        embeddings = self._embed(clips)
        self.add_embeddings([person] * len(embeddings), embeddings)

    def add_embeddings(self, people: Sequence[str], embeddings: Tensor) -> None:
        """Enrol this model's embeddings ``[N, P, D]``, given the person of each."""
        self._check(embeddings)
        named = all(isinstance(name, str) and name for name in people)
        if not named or len(people) != len(embeddings):
            raise GalleryError(f"expected a name, as text, for each of {len(embeddings)} clips")
        start, end = len(self), len(self) + len(people)
        if end > len(self._room):  # Doubling keeps enrolling one by one linear in time.
            room = self._room.new_empty(max(end, 2 * start), *self._room.shape[1:])
            room[:start] = self._room[:start]
            self._room = room
        self._room[start:end] = embeddings.detach()
        self._owners += [self._codes.setdefault(name, len(self._codes)) for name in people]
        if people and self.threshold is not None:
            self.threshold = None
            log.warning("a larger gallery accepts more strangers, so calibrate it again")

    def remove(self, person: str) -> None:
        """Forget a person. Save again to take them out of a file."""
        code, names = self._code(person), self.people
        kept = [index for index, owner in enumerate(self._owners) if owner != code]
        self._hold([names[self._owners[index]] for index in kept], self._room[kept])

    def calibrate(
        self, false_accept_rate: float = 0.01, strangers: Iterable[ClipSource] = ()
    ) -> float:
        """Set and return the distance below which about this share of strangers is accepted.

        Each enrolled clip plays a stranger to the other people, beside any clips of real
        ``strangers``. The rate holds as far as future strangers are like these.
        """
        if not 0 < false_accept_rate < 1:
            raise GalleryError(f"the rate is a fraction between 0 and 1, got {false_accept_rate}")
        trials = [nearest.amin(1) for nearest in self._to_people(self._embed(strangers))]
        rate, people = false_accept_rate, len(self._codes)
        if people > 1:
            rate *= (people - 1) / people  # A real stranger has one more person to resemble.
            step = max(len(self) // max(_ENOUGH_TRIALS, math.ceil(10 / rate)), 1)
            owners = iter(self._owners[::step])
            for nearest in self._to_people(self._room[: len(self) : step]):
                own = torch.tensor([[next(owners)] for _ in nearest])
                trials.append(nearest.scatter_(1, own, torch.inf).amin(1))
        distances = torch.cat([torch.empty(0), *trials]).sort().values
        # A new stranger falls below the k-th nearest of n trials with probability k / (n + 1).
        if (allowed := math.floor(rate * (len(distances) + 1) + 1e-9)) < 1:
            raise GalleryError(
                f"{len(distances)} clips are too few for a false-accept rate of "
                f"{false_accept_rate:g}, which needs {math.ceil(1 / rate - 1 - 1e-9)} from two or "
                "more people; enrol more, pass strangers, or choose a higher rate"
            )
        self.threshold = float(distances[allowed - 1])
        return self.threshold

    def identify(self, clip: ClipSource, k: int = 5) -> Identification:
        """Rank the ``k`` nearest people to one clip."""
        return self.search(self._embed([clip]), k)[0]

    def search(self, embeddings: Tensor, k: int = 5) -> list[Identification]:
        """``identify`` for each of this model's embeddings ``[N, P, D]``."""
        self._check(embeddings)
        if k < 1:
            raise GalleryError(f"k must be at least 1, got {k}")
        names, results = self.people, []
        for nearest in self._to_people(embeddings):
            distances, codes = nearest.topk(min(k, len(names)), largest=False)
            for row in zip(codes.tolist(), distances.tolist(), strict=True):
                ranking = tuple(Match(names[code], apart) for code, apart in zip(*row, strict=True))
                known = self._accepts(ranking[0].distance)
                results.append(Identification(ranking[0].person if known else None, ranking))
        return results

    def verify(self, clip: ClipSource, person: str) -> Verification:
        """Say whether a clip shows this person, by the same threshold as ``identify``."""
        code = self._code(person)
        own = [index for index, owner in enumerate(self._owners) if owner == code]
        apart = float(distance(self._embed([clip]), self._room[own]).min())
        return Verification(self._accepts(apart), apart)

    def save(self, path: StrPath) -> None:
        """Write a file that only its owner can read, replacing an earlier gallery in one step."""
        names = self.people
        owners = [names[code] for code in self._owners]
        write_gallery(path, Stored(owners, self._room[: len(self)], self.threshold, self._weights))

    @classmethod
    def load(cls, path: StrPath, model: nn.Module | OnnxModel) -> Self:
        """Open a saved gallery, refusing any other weights than those that made it."""
        gallery = cls(model)
        stored = read_gallery(path, gallery._weights)
        gallery._hold(stored.people, stored.embeddings)
        gallery.threshold = stored.threshold
        return gallery

    def _hold(self, people: list[str], embeddings: Tensor) -> None:
        self._codes = {}
        self._owners = [self._codes.setdefault(name, len(self._codes)) for name in people]
        self._room = embeddings

    def _embed(self, clips: ClipSource | Iterable[ClipSource]) -> Tensor:
        check_weights(self._weights, describe_weights(self.model), "this gallery")
        embeddings = embed(self.model, clips).float().cpu()  # type: ignore[arg-type]
        self._check(embeddings)
        return embeddings

    def _check(self, embeddings: Tensor) -> None:
        if embeddings.shape[1:] != self._room.shape[1:]:
            raise GalleryError(
                "expected embeddings [N, {}, {}], ".format(*self._room.shape[1:])
                + f"got {list(embeddings.shape)}"
            )
        if not embeddings.sum().isfinite():
            raise GalleryError("the embeddings hold NaN or infinity")

    def _to_people(self, embeddings: Tensor) -> Iterator[Tensor]:
        """Yield ``[n, people]``, distances to their nearest clips, a few probes at a time."""
        if not len(self):
            raise GalleryError("nobody is enrolled")
        owners, step = torch.tensor(self._owners), max(_DISTANCES_AT_ONCE // len(self), 1)
        for start in range(0, len(embeddings), step):
            distances = distance(
                embeddings[start : start + step].float().cpu(), self._room[: len(self)]
            )
            nearest = distances.new_full((len(distances), len(self._codes)), torch.inf)
            yield nearest.scatter_reduce_(1, owners.expand_as(distances), distances, "amin")

    def _accepts(self, apart: float) -> bool | None:
        return None if self.threshold is None else apart < self.threshold

    def _code(self, person: str) -> int:
        if person not in self._codes:
            raise GalleryError(f"{person!r} is not enrolled")
        return self._codes[person]
