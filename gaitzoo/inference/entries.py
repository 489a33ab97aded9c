"""A gallery's embeddings and the person of each."""

from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor

from gaitzoo.distances import distance
from gaitzoo.errors import GalleryError

_DISTANCES_AT_ONCE = 2**22
#: Embeddings this close, for their size, differ by rounding alone.
_SAME_WALK = 1e-4
_HASH_TABLES = 3


class Entries:
    """Rows of embeddings ``[N, P, D]``. ``owners`` has each one's person, by their ``codes``."""

    def __init__(self, people: Sequence[str], embeddings: Tensor) -> None:
        self.codes: dict[str, int] = {}
        self.owners = [self.codes.setdefault(name, len(self.codes)) for name in people]
        self._room = embeddings  # With spare rows at the end.
        self._rows_by_hash: dict[int, list[int]] | None = None

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def embeddings(self) -> Tensor:
        return self._room[: len(self)]

    @property
    def people(self) -> list[str]:
        """The person of each row."""
        names = list(self.codes)
        return [names[code] for code in self.owners]

    def rows_of(self, person: str) -> list[int]:
        if person not in self.codes:
            raise GalleryError(f"{person!r} is not enrolled")
        return [row for row, code in enumerate(self.owners) if code == self.codes[person]]

    def without(self, person: str) -> "Entries":
        gone, people = set(self.rows_of(person)), self.people
        kept = [row for row in range(len(self)) if row not in gone]
        return Entries([people[row] for row in kept], self._room[kept])

    def add(self, people: Sequence[str], embeddings: Tensor) -> int:
        """Append the walks that are new, and count them. One walk under two names adds nothing."""
        hashes = _hashes(embeddings)
        new = self._new_rows(people, embeddings, hashes)
        start, end = len(self), len(self) + len(new)
        with torch.inference_mode(False):
            # Doubling keeps enrolling one by one linear in time.
            if end > len(self._room) or self._room.is_inference():
                room = torch.empty(max(end, 2 * start), *self._room.shape[1:])
                room[:start] = self.embeddings
                self._room = room
            self._room[start:end] = embeddings[new] if len(new) < len(people) else embeddings
        for row, index in enumerate(new, start):
            self.owners.append(self.codes.setdefault(people[index], len(self.codes)))
            for key in hashes[index]:
                self._index().setdefault(key, []).append(row)
        return len(new)

    def to_people(self, probes: Tensor) -> Iterator[Tensor]:
        """Yield ``[n, people]``, distances to their nearest clips, a few probes at a time."""
        if not len(self):
            raise GalleryError("nobody is enrolled")
        owners = torch.tensor(self.owners)
        for some in probes.split(max(_DISTANCES_AT_ONCE // len(self), 1)):
            distances = distance(some, self.embeddings)
            nearest = distances.new_full((len(some), len(self.codes)), torch.inf)
            yield nearest.scatter_reduce_(1, owners.expand_as(distances), distances, "amin")

    def _new_rows(
        self, people: Sequence[str], embeddings: Tensor, hashes: list[list[int]]
    ) -> list[int]:
        enrolled, new = self._index(), list[int]()
        added: dict[int, list[int]] = {}
        for index, keys in enumerate(hashes):
            alike = [(people[i], embeddings[i]) for key in keys for i in added.get(key, ())]
            for row in {row for key in keys for row in enrolled.get(key, ())}:
                alike.append((list(self.codes)[self.owners[row]], self._room[row]))
            same = {name for name, other in alike if _same_walk(embeddings[index], other)}
            if same and people[index] not in same:
                raise GalleryError(
                    f"one walk cannot be both {people[index]!r} and {min(same)!r}; none was added"
                )
            if not same:
                new.append(index)
                for key in keys:
                    added.setdefault(key, []).append(index)
        return new

    def _index(self) -> dict[int, list[int]]:
        if self._rows_by_hash is None:
            self._rows_by_hash = {}
            for row, keys in enumerate(_hashes(self.embeddings)):
                for key in keys:
                    self._rows_by_hash.setdefault(key, []).append(row)
        return self._rows_by_hash


def _same_walk(one: Tensor, other: Tensor) -> bool:
    return bool((one - other).norm() <= _SAME_WALK * one.norm())


def _hashes(embeddings: Tensor) -> list[list[int]]:
    """Round some projections to 8 bits. Copies of a walk share one of these keys; others do not."""
    flat = embeddings.flatten(1)
    with torch.autocast("cpu", enabled=False):
        return (flat @ _directions(flat.shape[1])).bfloat16().view(torch.int64).tolist()


@cache
def _directions(size: int) -> Tensor:
    with torch.inference_mode(False):
        return torch.randn(size, 4 * _HASH_TABLES, generator=torch.Generator().manual_seed(0))
